"""A BERT-family encoder that returns only each sequence's CLS vector."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from h2ce.models.attention import Attention
from h2ce.pipeline.sequences import TOKEN_TYPES


@dataclass(frozen=True)
class EncoderShape:
    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    norm_epsilon: float


def _norm_of_sum(norm: nn.LayerNorm, first: Tensor, second: Tensor) -> Tensor:
    """Always in FP32: trained encoders have activations whose squares overflow FP16."""
    normed: Tensor = norm(first.float() + second.float())
    return normed.to(first.dtype)


class Layer(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width)
        self.attention_out = nn.Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.expand = nn.Linear(shape.width, shape.feed_forward)
        self.contract = nn.Linear(shape.feed_forward, shape.width)
        self.output_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)

    def forward(self, hidden: Tensor, attention: Attention, cls_only: bool) -> Tensor:
        by_head = (self.heads, -1)
        key = self.key(hidden).unflatten(-1, by_head)
        value = self.value(hidden).unflatten(-1, by_head)
        if cls_only:
            hidden = attention.cls_tokens(hidden)
        attend = attention.from_cls if cls_only else attention.from_all
        attended = attend(self.query(hidden).unflatten(-1, by_head), key, value).flatten(-2)
        hidden = _norm_of_sum(
            self.attention_norm, hidden, self.dropout(self.attention_out(attended))
        )
        update = self.contract(functional.gelu(self.expand(hidden)))
        return _norm_of_sum(self.output_norm, hidden, self.dropout(update))


class Encoder(nn.Module):
    """Positions count from 0 and there are always three token types, whatever the backbone."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width)
        self.types = nn.Embedding(TOKEN_TYPES, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.gradient_checkpointing = False

    def forward(
        self, token_ids: Tensor, token_types: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        """Flat tokens give [sequences, width], and rows give [rows, slots, width]."""
        places = self.types(token_types) + self.positions(positions)
        hidden: Tensor = self.dropout(_norm_of_sum(self.norm, self.tokens(token_ids), places))
        for depth, layer in enumerate(self.layers, 1):
            recompute = self.training and self.gradient_checkpointing
            apply = partial(checkpoint, layer, use_reentrant=False) if recompute else layer
            # Nothing reads the last layer's other tokens, so they need only keys and values.
            hidden = apply(hidden, attention, cls_only=depth == len(self.layers))
        return hidden
