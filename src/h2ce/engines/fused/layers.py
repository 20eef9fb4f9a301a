"""The encoder over flat tokens, with each block's work done in a few kernels."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from h2ce.engines.fused import kernels
from h2ce.models.attention import Attention
from h2ce.models.encoder import Block, Encoder, SumNorm
from h2ce.models.quantized import QuantizedLinear


@dataclass(frozen=True)
class FlatAttention(Attention):
    """Sequence i lies between `borders` i and i + 1, and those at the end may be empty."""

    borders: Tensor
    longest: int
    gain: Tensor | None = None

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self.borders[:-1].clamp(max=len(hidden) - 1))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, cls_only: bool, reach: int | None
    ) -> Tensor:
        settings = self.borders, self.longest, cls_only, self.gain, reach
        return kernels.attention(query, key, value, *settings)

    def turned(self, heads: Tensor, turns: Tensor) -> Tensor:
        kernels.turn(heads, turns)
        return heads


def fused(encoder: Encoder, device: torch.device) -> Encoder:
    """A copy that shares no module with the original, and only those weights that did not move."""
    moved = {id(each): each.to(device) for each in (*encoder.parameters(), *encoder.buffers())}
    copied = copy.deepcopy(encoder, moved)
    copied.norm = norm = _Norm(copied.norm)
    for depth, block in enumerate(copied.layers):
        assert isinstance(block, Block)
        copied.layers[depth] = own = _Block(block, norm)
        norm = own.output_norm
    return copied


class _Product(NamedTuple):
    """One linear layer, or several that read the same input."""

    weight: Tensor
    bias: Tensor
    gain: Tensor | None = None
    """In FP8: what turns an input into its codes."""
    scale: Tensor | None = None
    one: Tensor | None = None

    @classmethod
    def of(cls, *linears: nn.Linear | QuantizedLinear) -> Self:
        bias = torch.cat([each.bias for each in linears])
        if not (rough := [each for each in linears if isinstance(each, QuantizedLinear)]):
            return cls(torch.cat([each.weight for each in linears]), bias)  # type: ignore[misc]
        # cuBLAS takes one scale. These are powers of two, so the codes can absorb the rest exactly.
        scales = torch.cat([each.scales for each in rough]).float()
        codes = (
            torch.cat([each.codes.T.float() for each in rough]) * (scales / scales.max())[:, None]
        )
        unit, gain = rough[0].unit.float(), rough[0].gain.float()
        weight = codes.contiguous().to(kernels.FP8)
        return cls(weight, bias, gain / unit, scales.max() * unit, torch.ones_like(unit))

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.scale is None or self.one is None:
            return functional.linear(inputs, self.weight, self.bias)
        operands = inputs, self.weight.T, self.one, self.scale, self.bias
        return torch._scaled_mm(*operands, out_dtype=torch.float16, use_fast_accum=True)


class _Norm(SumNorm):
    """In FP8 it also keeps its last result's codes, for the product that comes next."""

    def __init__(self, norm: SumNorm) -> None:
        super().__init__(norm.weight.shape, norm.eps, device=norm.weight.device)
        self.load_state_dict(norm.state_dict())
        self.gain: Tensor | None = None
        self._codes: Tensor | None = None

    def of_sum(self, first: Tensor, second: Tensor) -> Tensor:
        normed, self._codes = kernels.norm_of_sum(first, second, self, self.gain)
        return normed

    def with_sum(self, total: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        """The total is updated in place."""
        normed, self._codes = kernels.norm_of_sum(total, update, self, self.gain, total)
        return normed, total

    def as_input(self, normed: Tensor) -> Tensor:
        codes, self._codes = self._codes, None
        return normed if codes is None else codes


class _Block(Block):
    attention_norm: _Norm
    output_norm: _Norm

    def __init__(self, block: Block, norm_before: _Norm) -> None:
        nn.Module.__init__(self)
        self.heads, self._norm_before = block.heads, norm_before
        self.attention_norm = _Norm(block.attention_norm)
        self.output_norm = _Norm(block.output_norm)
        self._projection = _Product.of(block.query, block.key, block.value)
        self._attention_out = _Product.of(block.attention_out)
        self._expand, self._contract = _Product.of(block.expand), _Product.of(block.contract)
        self._gate = None if block.gate is None else _Product.of(block.gate)
        norm_before.gain, self.attention_norm.gain = self._projection.gain, self._expand.gain

    def project(self, asking: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        if asking is hidden:
            joined = self._projection(self._norm_before.as_input(hidden))
            return self._by_head(*joined.chunk(3, dim=1))
        (weight, bias, *_), width = self._projection, hidden.shape[1]  # The last is never in FP8.
        query = functional.linear(asking, weight[:width], bias[:width])
        key_value = functional.linear(hidden, weight[width:], bias[width:])
        return self._by_head(query, *key_value.chunk(2, dim=1))

    def attend(
        self, attention: Attention, projected: Sequence[Tensor], cls_only: bool, reach: int | None
    ) -> Tensor:
        assert isinstance(attention, FlatAttention)
        query, key, value = projected
        attention = replace(attention, gain=self._attention_out.gain)
        return self._attention_out(attention.attend(query, key, value, cls_only, reach).flatten(-2))

    def feed_forward(self, hidden: Tensor) -> Tensor:
        inputs, (weight, bias, _, scale, _) = self.attention_norm.as_input(hidden), self._expand
        gate = None if self._gate is None else self._gate(inputs)
        return self._contract(
            kernels.gelu_of_product(inputs, weight, bias, scale, self._contract.gain, gate)
        )
