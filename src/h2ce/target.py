"""What a repository runs on: an engine, a precision and a kind of device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from h2ce.errors import ModelError

EngineName = Literal["onnxruntime", "tensorrt", "torch"]
Precision = Literal["fp32", "fp16"]
DeviceKind = Literal["cpu", "cuda"]

TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.1}
"""The largest logit error against the FP32 model at which an engine may be published."""


class Device(NamedTuple):
    kind: DeviceKind = "cpu"
    number: int = 0

    @classmethod
    def named(cls, name: str) -> Self:
        kind, _, number = name.partition(":")
        if name == "cpu":
            return cls("cpu")
        if kind == "cuda" and (number or "0").isdecimal():
            return cls("cuda", int(number or 0))
        raise ModelError(f"device must be cpu, cuda or cuda:N, not '{name}'")

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"cuda:{self.number}"


@dataclass(frozen=True)
class Target:
    engine: EngineName = "onnxruntime"
    precision: Precision = "fp32"
    device: DeviceKind = "cpu"

    @classmethod
    def chosen(
        cls, engine: EngineName, precision: Precision | None, device: DeviceKind | None
    ) -> Self:
        """Fill in what is left open: FP32 goes with a CPU, and FP16 with a GPU."""
        needs_gpu = engine == "tensorrt" or precision == "fp16"
        if needs_gpu and device == "cpu":
            raise ModelError("TensorRT and FP16 are for a GPU; leave out --device cpu")
        device = device or ("cuda" if needs_gpu else "cpu")
        return cls(engine, precision or ("fp16" if device == "cuda" else "fp32"), device)

    def __str__(self) -> str:
        return f"{self.engine}, {self.precision}, {self.device}"


CPU = Device()
DEFAULT_TARGET = Target()
