"""The BERT family, with XLM-R and RoBERTa: an encoder that gives each sequence's CLS vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from h2ce.models.attention import Attention
from h2ce.models.weights import Weights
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

    @property
    def products_for_a_token(self) -> int:
        """Multiplications in the matrices. The last layer needs only its keys and values."""
        layer = self.width * (4 * self.width + 2 * self.feed_forward)
        return (self.layers - 1) * layer + 2 * self.width**2


class SumNorm(nn.LayerNorm):
    def of_sum(self, first: Tensor, second: Tensor) -> Tensor:
        """Always in FP32: trained encoders have activations whose squares overflow FP16."""
        normed: Tensor = self(first.float() + second.float())
        return normed.to(first.dtype)


def _embedding(count: int, width: int) -> nn.Embedding:
    """nn.Embedding's own start would load torch's compiler on the meta device, for a second."""
    vectors = torch.empty(count, width)
    return nn.Embedding(count, width, _weight=vectors if vectors.is_meta else None)


class Layer(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width)
        self.attention_out = nn.Linear(shape.width, shape.width)
        self.attention_norm = SumNorm(shape.width, shape.norm_epsilon)
        self.expand = nn.Linear(shape.width, shape.feed_forward)
        self.contract = nn.Linear(shape.feed_forward, shape.width)
        self.output_norm = SumNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)

    def forward(self, hidden: Tensor, attention: Attention, cls_only: bool) -> Tensor:
        asking = attention.cls_tokens(hidden) if cls_only else hidden
        projected = self._project(asking, hidden)
        by_head = (torch.unflatten(each, -1, (self.heads, -1)) for each in projected)
        attended = (attention.from_cls if cls_only else attention.from_all)(*by_head).flatten(-2)
        hidden = self.attention_norm.of_sum(asking, self._mix(attended))
        return self.output_norm.of_sum(hidden, self._feed_forward(hidden))

    def _project(self, asking: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        return self.query(asking), self.key(hidden), self.value(hidden)

    def _mix(self, attended: Tensor) -> Tensor:
        update: Tensor = self.dropout(self.attention_out(attended))
        return update

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        update: Tensor = self.dropout(self.contract(functional.gelu(self.expand(hidden))))
        return update


class Encoder(nn.Module):
    """Positions count from 0 and there are always three token types, whatever the backbone."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        self.tokens = _embedding(shape.vocabulary, shape.width)
        self.positions = _embedding(shape.positions, shape.width)
        self.types = _embedding(TOKEN_TYPES, shape.width)
        self.norm = SumNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.gradient_checkpointing = False

    def forward(
        self, token_ids: Tensor, token_types: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        """Flat tokens give [sequences, width], and rows give [rows, slots, width]."""
        places = self.types(token_types) + self.positions(positions)
        hidden: Tensor = self.dropout(self.norm.of_sum(self.tokens(token_ids), places))
        for depth, layer in enumerate(self.layers, 1):
            recompute = self.training and self.gradient_checkpointing
            apply = partial(checkpoint, layer, use_reentrant=False) if recompute else layer
            # Nothing reads the last layer's other tokens, so they need only keys and values.
            hidden = apply(hidden, attention, cls_only=depth == len(self.layers))
        return hidden


def cut_down(weights: Weights, shape: EncoderShape) -> Weights:
    """A scorer's first layers, each with the feed-forward units whose weights are largest."""
    kept = {name: tensor for name, tensor in weights.items() if ".layers." not in name}
    for layer in (f"encoder.layers.{depth}." for depth in range(shape.layers)):
        kept |= {name: tensor for name, tensor in weights.items() if name.startswith(layer)}
        into, bias, out = (
            layer + name for name in ("expand.weight", "expand.bias", "contract.weight")
        )
        sizes = kept[into].norm(dim=1) * kept[out].norm(dim=0)
        units = sizes.topk(shape.feed_forward).indices.sort().values
        kept |= {into: kept[into][units], bias: kept[bias][units], out: kept[out][:, units]}
    return kept
