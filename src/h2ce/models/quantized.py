"""A linear layer in 8 bits. Its ranges are fixed, so that no score depends on its batch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_GRAPH_CODES_IN_ONE = 128  # Keeps every scale within the range where FP16 is exact to three digits.


class InputRange(NamedTuple):
    """Input channel i is stored as (x - shift[i]) / step[i].

    A range for each channel is what tames an encoder's outliers, which keep to a few channels. The
    product itself needs one scale for all, so the steps move into the weights, as in SmoothQuant.
    """

    shift: Tensor
    step: Tensor


def largest_code(kind: torch.dtype) -> float:
    return torch.finfo(kind).max if kind.is_floating_point else torch.iinfo(kind).max


def to_codes(values: Tensor, kind: torch.dtype) -> Tensor:
    top = largest_code(kind)
    if kind.is_floating_point:
        return values.clamp(-top, top).to(kind)
    return values.round().clamp(-top - 1, top).to(kind)


class QuantizedLinear(nn.Module):
    codes: Tensor
    scales: Tensor
    gain: Tensor
    offset: Tensor
    bias: Tensor
    unit: Tensor
    zero: Tensor
    zeros: Tensor

    @torch.no_grad()
    def __init__(
        self, linear: nn.Linear, input: InputRange, mean: Tensor, kind: torch.dtype
    ) -> None:
        """The bias makes up for the weights' rounding at the inputs' `mean`."""
        super().__init__()
        weight = (linear.weight * input.step).T
        scales = weight.abs().amax(dim=0).clamp(min=1e-6) / largest_code(kind)
        codes = to_codes(weight / scales, kind)
        mean_output = (mean - input.shift) / input.step @ (codes.float() * scales)
        self.register_buffer("codes", codes.contiguous())
        self.register_buffer("scales", scales * _GRAPH_CODES_IN_ONE)
        self.register_buffer("gain", 1 / input.step / _GRAPH_CODES_IN_ONE)
        self.register_buffer("offset", -input.shift * self.gain)
        self.register_buffer("bias", linear(mean) - mean_output)
        self.register_buffer("unit", torch.tensor(1 / _GRAPH_CODES_IN_ONE))
        # TensorRT takes zero points only as stored weights, and only if they are zero.
        self.register_buffer("zero", torch.zeros((), dtype=kind))
        self.register_buffer("zeros", torch.zeros(scales.shape, dtype=kind))

    def forward(self, hidden: Tensor) -> Tensor:
        scaled = hidden * self.gain + self.offset
        if not torch.onnx.is_in_onnx_export():
            rounded = to_codes(scaled / self.unit, self.codes.dtype).to(hidden.dtype) * self.unit
            return rounded @ (self.codes.to(hidden.dtype) * self.scales) + self.bias
        codes = _node("QuantizeLinear", (scaled, self.unit, self.zero), self.codes.dtype)
        rounded = _node("DequantizeLinear", (codes, self.unit, self.zero), hidden.dtype)
        weight = _node("DequantizeLinear", (self.codes, self.scales, self.zeros), hidden.dtype)
        return rounded @ weight + self.bias


def _node(operator: str, inputs: tuple[Tensor, ...], dtype: torch.dtype) -> Tensor:
    return torch.onnx.ops.symbolic(f"::{operator}", inputs, dtype=dtype, shape=inputs[0].shape)
