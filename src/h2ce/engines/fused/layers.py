"""The encoder over flat tokens, with each layer's work done in seven kernels."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from h2ce.engines.fused import kernels
from h2ce.models.bert import Encoder, Layer, SumNorm
from h2ce.models.quantized import QuantizedLinear


class FlatAttention(NamedTuple):
    """Sequence i lies between `borders` i and i + 1, and those at the end may be empty."""

    borders: Tensor
    longest: int

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self.borders[:-1].clamp(max=len(hidden) - 1))

    def from_all(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return kernels.attention(query, key, value, self.borders, self.longest, cls_only=False)

    def from_cls(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return kernels.attention(query, key, value, self.borders, self.longest, cls_only=True)


def fused(encoder: Encoder, device: torch.device) -> Encoder:
    """A copy that shares no module with the original, and only those weights that did not move."""
    moved = {
        id(tensor): tensor.to(device) for tensor in encoder.state_dict(keep_vars=True).values()
    }
    copied = copy.deepcopy(encoder, moved)
    copied.norm = _Norm(copied.norm)
    copied.layers = nn.ModuleList(map(_Layer, copied.layers))  # type: ignore[arg-type]
    return copied


class _Norm(SumNorm):
    def __init__(self, norm: SumNorm) -> None:
        super().__init__(norm.weight.shape, norm.eps, device=norm.weight.device)
        self.load_state_dict(norm.state_dict())

    def of_sum(self, first: Tensor, second: Tensor) -> Tensor:
        return kernels.norm_of_sum(first, second, self.weight, self.bias, self.eps)


class _Product(NamedTuple):
    """One linear layer, or several that read the same input."""

    weight: Tensor
    bias: Tensor
    scales: Tensor | None = None
    gain: Tensor | None = None
    """In FP8: what turns an input into its codes."""

    @classmethod
    def of(cls, *linears: nn.Linear | QuantizedLinear) -> Self:
        bias = torch.cat([each.bias for each in linears])
        if not (rough := [each for each in linears if isinstance(each, QuantizedLinear)]):
            return cls(torch.cat([each.weight for each in linears]), bias)  # type: ignore[misc]
        unit = rough[0].unit.float()
        return cls(
            weight=torch.cat([each.codes.T for each in rough]).contiguous(),
            bias=bias,
            scales=torch.cat([each.scales for each in rough]) * unit.view(1),
            gain=rough[0].gain / unit.view(1),
        )

    def __call__(self, inputs: Tensor, gelu: bool = False, gain: Tensor | None = None) -> Tensor:
        if self.gain is None and not gelu:
            return functional.linear(inputs, self.weight, self.bias)  # cuBLAS is faster at this.
        if self.gain is not None and inputs.dtype != kernels.FP8:
            inputs = kernels.in_fp8(inputs, self.gain)
        return kernels.product(inputs, self.weight, self.bias, self.scales, gelu, gain)


class _Layer(Layer):
    def __init__(self, layer: Layer) -> None:
        nn.Module.__init__(self)
        self.heads = layer.heads
        self.attention_norm = _Norm(layer.attention_norm)
        self.output_norm = _Norm(layer.output_norm)
        self._projection = _Product.of(layer.query, layer.key, layer.value)
        self._attention_out = _Product.of(layer.attention_out)
        self._expand, self._contract = _Product.of(layer.expand), _Product.of(layer.contract)

    def _project(self, asking: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        if asking is hidden:
            return self._projection(hidden).chunk(3, dim=1)
        (weight, bias, *_), width = self._projection, hidden.shape[1]  # The last is never in FP8.
        key_value = functional.linear(hidden, weight[width:], bias[width:])
        return functional.linear(asking, weight[:width], bias[:width]), *key_value.chunk(2, dim=1)

    def _mix(self, attended: Tensor) -> Tensor:
        return self._attention_out(attended)

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        return self._contract(self._expand(hidden, gelu=True, gain=self._contract.gain))
