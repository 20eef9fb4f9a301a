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


def _norm_of_sum(norm: nn.LayerNorm, first: Tensor, second: Tensor) -> Tensor:
    """Always in FP32: trained encoders have activations whose squares overflow FP16."""
    normed: Tensor = norm(first.float() + second.float())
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
        self.attention_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.expand = nn.Linear(shape.width, shape.feed_forward)
        self.contract = nn.Linear(shape.feed_forward, shape.width)
        self.output_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)

    def forward(self, hidden: Tensor, attention: Attention, cls_only: bool) -> Tensor:
        asking = attention.cls_tokens(hidden) if cls_only else hidden
        projected = self._project(asking, hidden)
        by_head = (torch.unflatten(each, -1, (self.heads, -1)) for each in projected)
        attended = (attention.from_cls if cls_only else attention.from_all)(*by_head).flatten(-2)
        hidden = self._add_and_norm(asking, attended, self.attention_out, self.attention_norm)
        expanded = functional.gelu(self.expand(hidden))
        return self._add_and_norm(hidden, expanded, self.contract, self.output_norm)

    def _project(self, asking: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        return self.query(asking), self.key(hidden), self.value(hidden)

    def _add_and_norm(
        self, hidden: Tensor, update: Tensor, linear: nn.Linear, norm: nn.LayerNorm
    ) -> Tensor:
        return _norm_of_sum(norm, hidden, self.dropout(linear(update)))


class _FusedLayer(Layer):
    """For inference on a GPU, in seven kernels.

    Queries, keys and values come from one product. Each residual sum happens inside a product,
    which accumulates onto the hidden state in place. Such a product has no room for its bias, so
    the norm before it adds that bias early, and the product between the two takes it out again.

    GELU stays a kernel of its own. The one that cuBLAS can fuse is the tanh approximation, which
    moves a pretrained model's logits by 0.02, more than FP16 does.
    """

    def fuse(self, norm_before: nn.LayerNorm) -> None:
        projections = [self.query, self.key, self.value]
        _add_bias_early(norm_before, projections, self.attention_out)
        _add_bias_early(self.attention_norm, [self.expand], self.contract)
        self.joint_weight = nn.Parameter(torch.cat([each.weight for each in projections]))
        self.joint_bias = nn.Parameter(torch.cat([each.bias for each in projections]))
        del self.query, self.key, self.value

    def _project(self, asking: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        weight, bias, width = self.joint_weight, self.joint_bias, hidden.shape[1]
        if asking is hidden:
            return functional.linear(hidden, weight, bias).chunk(3, dim=1)
        key_value = functional.linear(hidden, weight[width:], bias[width:])
        return functional.linear(asking, weight[:width], bias[:width]), *key_value.chunk(2, dim=1)

    def _add_and_norm(
        self, hidden: Tensor, update: Tensor, linear: nn.Linear, norm: nn.LayerNorm
    ) -> Tensor:
        # torch's kernel takes its mean and variance in FP32, whatever the type of its input.
        normed: Tensor = norm(hidden.addmm_(update, linear.weight.T))
        return normed


def _add_bias_early(norm: nn.LayerNorm, between: Sequence[nn.Linear], last: nn.Linear) -> None:
    """The parameters are replaced and not changed, since another model may share them."""
    early = last.bias.float()
    norm.bias = nn.Parameter(norm.bias + early)
    for linear in between:
        linear.bias = nn.Parameter(linear.bias.float() - linear.weight.float() @ early)


class Encoder(nn.Module):
    """Positions count from 0 and there are always three token types, whatever the backbone."""

    def __init__(self, shape: EncoderShape, layer: type[Layer] = Layer) -> None:
        super().__init__()
        self.shape = shape
        self.tokens = _embedding(shape.vocabulary, shape.width)
        self.positions = _embedding(shape.positions, shape.width)
        self.types = _embedding(TOKEN_TYPES, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)
        self.layers = nn.ModuleList(layer(shape) for _ in range(shape.layers))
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

    @torch.no_grad()
    def fused(self, device: torch.device, dtype: torch.dtype) -> "Encoder":
        """A copy for inference over flat tokens. Only the embeddings' norm stays in FP32."""
        with torch.device("meta"):
            fused = Encoder(self.shape, _FusedLayer)
        fused.load_state_dict(self.state_dict(), assign=True)
        norm = fused.norm
        for layer in fused.layers:
            assert isinstance(layer, _FusedLayer)
            layer.fuse(norm)
            norm = layer.output_norm
        for module in fused.children():
            module.to(device, torch.float32 if module is fused.norm else dtype)
        return fused.eval()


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
