"""What a repository runs on: an engine, a precision and a kind of device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from h2ce.api.errors import ModelError

EngineName = Literal["onnxruntime", "openvino", "tensorrt", "torch"]
Precision = Literal["fp32", "fp16", "bf16", "int8", "fp8"]
DeviceKind = Literal["cpu", "cuda"]

TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.1, "bf16": 0.5, "int8": 1, "fp8": 1}
"""The largest logit error, against the torch model, at which an engine is published or served."""

# Where several suit what the user asked for, the first is taken.
_PRECISIONS: dict[tuple[EngineName, DeviceKind], tuple[Precision, ...]] = {
    ("openvino", "cpu"): ("fp32", "bf16", "int8"),
    ("onnxruntime", "cpu"): ("fp32",),
    ("torch", "cpu"): ("fp32",),
    ("onnxruntime", "cuda"): ("fp16", "fp32", "int8", "fp8"),
    ("tensorrt", "cuda"): ("fp16", "fp32", "int8", "fp8"),
    ("torch", "cuda"): ("fp16", "fp32", "fp8"),
}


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
    engine: EngineName
    precision: Precision
    device: DeviceKind

    @classmethod
    def chosen(
        cls,
        engine: EngineName | None = None,
        precision: Precision | None = None,
        device: DeviceKind | None = None,
    ) -> Self:
        """Fill in what is left open with the fastest choice that keeps the scores."""
        for (name, kind), precisions in _PRECISIONS.items():
            if (
                engine in (None, name)
                and device in (None, kind)
                and precision in (None, *precisions)
            ):
                return cls(name, precision or precisions[0], kind)
        asked = ", ".join(filter(None, (engine, precision, device)))
        offered = (
            f"{name} on {kind}: {', '.join(each)}" for (name, kind), each in _PRECISIONS.items()
        )
        raise ModelError(f"there is no engine for {asked}. There are {'; '.join(offered)}")

    @property
    def reads_rows(self) -> bool:
        """Triton's native backends do, since they join requests only along the first axis."""
        return self.device == "cuda" and self.engine != "torch"

    def __str__(self) -> str:
        return f"{self.engine}, {self.precision}, {self.device}"


CPU = Device()
DEFAULT_TARGET = Target.chosen()
