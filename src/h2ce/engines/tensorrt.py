"""A TensorRT plan, run from Python."""

import threading
import weakref
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.engines.base import RowEngine
from h2ce.pipeline.arrays import Floats, as_tensors
from h2ce.pipeline.pack import LOGITS, Rows, RowShape

_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Platform:
    """What a plan is tied to."""

    tensorrt: str
    gpu: str
    capability: str

    @classmethod
    def of(cls, device: Device) -> Self:
        import tensorrt

        from h2ce.engines.cuda import select_gpu

        return cls(tensorrt.__version__, *select_gpu(device))

    def check(self, device: Device) -> None:
        """A plan may load on another GPU of its generation, but TensorRT does not vouch for it."""
        if (here := self.of(device)) != self:
            raise ModelError(
                f"the plans were built with {self}, and {device} has {here}; "
                "run `h2ce build` on the ONNX export again, on this machine"
            )

    def __str__(self) -> str:
        return f"TensorRT {self.tensorrt} on {self.gpu} (compute capability {self.capability})"


class TensorRTEngine(RowEngine):
    def __init__(self, plan: Path, shape: RowShape, max_rows: int, device: Device) -> None:
        from h2ce.engines.cuda import Stream, select_gpu

        select_gpu(device)
        self.shape, self._max_rows = shape, max_rows
        self._engine = _runtime().deserialize_cuda_engine(plan.read_bytes())
        if self._engine is None:
            raise ModelError(f"TensorRT cannot load {plan}; its own message is above")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise ModelError(f"{device} has too little free memory for {plan}")
        self._lock = threading.Lock()  # A context runs one batch at a time.
        self._stream = Stream(device)
        weakref.finalize(self, self._stream.close)

        row_bytes = {name: array.nbytes for name, array in as_tensors(shape.padding(1)).items()}
        row_bytes[LOGITS] = shape.slots * _FLOAT_BYTES
        self._buffers = {name: self._stream.allocate(n * max_rows) for name, n in row_bytes.items()}
        for name, pointer in self._buffers.items():
            self._context.set_tensor_address(name, pointer)

    def score_rows(self, rows: Rows, logits: Floats) -> None:
        for first in range(0, len(logits), self._max_rows):
            chunk = slice(first, first + self._max_rows)
            self._run(Rows._make(array[chunk] for array in rows), logits[chunk])

    def _run(self, rows: Rows, logits: Floats) -> None:
        inputs = {name: np.ascontiguousarray(array) for name, array in as_tensors(rows).items()}
        with self._lock:
            for name, array in inputs.items():
                if not self._context.set_input_shape(name, array.shape):
                    raise ModelError(f"the plan does not take {name} as {array.shape}")
                self._stream.upload(array, self._buffers[name])
            if not self._context.execute_async_v3(self._stream.handle):
                raise ModelError("TensorRT failed to run the plan")
            self._stream.download(self._buffers[LOGITS], logits)


@cache
def _runtime() -> Any:
    """It must outlive every engine that it loads."""
    import tensorrt

    return tensorrt.Runtime(tensorrt.Logger(tensorrt.Logger.ERROR))
