"""A linear layer in 8 bits. Its ranges are fixed, so that no score depends on its batch."""

from collections.abc import Mapping
from typing import NamedTuple, Self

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

    def __init__(self, buffers: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    @classmethod
    @torch.no_grad()
    def of(cls, linear: nn.Linear, input: InputRange, mean: Tensor, kind: torch.dtype) -> Self:
        """The bias makes up for the weights' rounding at the inputs' `mean`."""
        weight = (linear.weight * input.step).T
        scales = weight.abs().amax(dim=0).clamp(min=1e-6) / largest_code(kind)
        if kind.is_floating_point:  # That costs a float no digit, and lets scales be merged.
            scales = scales.log2().ceil().exp2()
        codes = to_codes(weight / scales, kind)
        mean_output = (mean - input.shift) / input.step @ (codes.float() * scales)
        gain = 1 / input.step / _GRAPH_CODES_IN_ONE
        return cls(
            {
                "codes": codes.contiguous(),
                "scales": scales * _GRAPH_CODES_IN_ONE,
                "gain": gain,
                "offset": -input.shift * gain,
                "bias": linear(mean) - mean_output,
                "unit": torch.tensor(1 / _GRAPH_CODES_IN_ONE),
                # TensorRT takes zero points only as stored weights, and only if they are zero.
                "zero": torch.zeros((), dtype=kind),
                "zeros": torch.zeros(scales.shape, dtype=kind),
            }
        )

    def forward(self, hidden: Tensor) -> Tensor:
        scaled = hidden * self.gain + self.offset
        if not torch.onnx.is_in_onnx_export():
            rounded = to_codes(scaled / self.unit, self.codes.dtype).to(hidden.dtype) * self.unit
            return rounded @ (self.codes.to(hidden.dtype) * self.scales) + self.bias
        codes = _node("QuantizeLinear", (scaled, self.unit, self.zero), self.codes.dtype)
        rounded = _node("DequantizeLinear", (codes, self.unit, self.zero), hidden.dtype)
        weight = _node("DequantizeLinear", (self.codes, self.scales, self.zeros), hidden.dtype)
        return rounded @ weight + self.bias


def quantized_in(weights: Mapping[str, Tensor]) -> dict[str, QuantizedLinear]:
    """The layers that these weights hold in 8 bits, by name."""
    layers = [name.removesuffix(".codes") for name in weights if name.endswith(".codes")]
    names = QuantizedLinear.__annotations__
    return {
        layer: QuantizedLinear({name: weights[f"{layer}.{name}"] for name in names})
        for layer in layers
    }


def _node(operator: str, inputs: tuple[Tensor, ...], dtype: torch.dtype) -> Tensor:
    return torch.onnx.ops.symbolic(f"::{operator}", inputs, dtype=dtype, shape=inputs[0].shape)
