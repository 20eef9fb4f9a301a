"""A TensorRT plan, run from Python."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.engines.base import RowEngine
from h2ce.pipeline.arrays import Floats, as_tensors
from h2ce.pipeline.pack import LOGITS, MAX_ROWS, Rows, RowShape

_LINES_KEPT = 200_000  # A whole build's.


@dataclass(frozen=True)
class Platform:
    """What a plan is tied to."""

    tensorrt: str
    gpu: str
    capability: str

    @classmethod
    def of(cls, device: Device) -> Self:
        import tensorrt

        from h2ce.engines.cuda import describe_gpu

        return cls(tensorrt.__version__, *describe_gpu(device))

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
    """It has one stream and one set of buffers, for as long as it lives."""

    def __init__(self, plan: Path, shape: RowShape, device: Device) -> None:
        import tensorrt

        from h2ce.engines.cuda import Stream, describe_gpu, select_gpu

        describe_gpu(device)
        self._select_gpu = partial(select_gpu, device)
        self._select_gpu()
        self.shape, self._log = shape, tensorrt_log(tensorrt)
        self._log.lines.clear()
        self._engine = _runtime().deserialize_cuda_engine(plan.read_bytes())
        self._require(self._engine is not None, f"load {plan}")
        self._context = self._engine.create_execution_context()
        self._require(self._context is not None, f"set {plan} up on {device}")
        self._lock = threading.Lock()  # A context runs one batch at a time.
        self._stream = Stream()
        weakref.finalize(self, self._stream.close)

        largest = as_tensors(shape.padding(MAX_ROWS))
        self._inputs = {name: self._stream.buffer_like(array) for name, array in largest.items()}
        self._logits = self._stream.buffer_like(np.empty((MAX_ROWS, shape.slots), np.float32))
        for name, buffer in (self._inputs | {LOGITS: self._logits}).items():
            self._require(self._context.set_tensor_address(name, buffer.on_gpu), f"bind {name}")

    def score_rows(self, rows: Rows, logits: Floats) -> None:
        for first in range(0, len(logits), MAX_ROWS):
            chunk = slice(first, first + MAX_ROWS)
            with self._lock:
                self._run(Rows._make(array[chunk] for array in rows), logits[chunk])

    def _run(self, rows: Rows, logits: Floats) -> None:
        count, context, stream = len(logits), self._context, self._stream
        self._select_gpu()
        try:
            for (name, buffer), array in zip(self._inputs.items(), rows, strict=True):
                self._require(context.set_input_shape(name, array.shape), f"take {count} rows")
                buffer.host[:count] = array
                stream.upload(buffer, count)
            self._require(context.execute_async_v3(stream.handle), "run the plan")
            stream.download(self._logits, count)
        finally:
            stream.wait()  # The next call writes over what may still be on its way.
        logits[:] = self._logits.host[:count]

    def _require(self, has_worked: bool, task: str) -> None:
        if not has_worked:
            raise ModelError(f"TensorRT cannot {task}: {self._log.take_errors()}")


@cache
def tensorrt_log(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for as long as the process lives."""

    class Log(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.lines: deque[tuple[int, str]] = deque(maxlen=_LINES_KEPT)

        def log(self, severity: int, message: str) -> None:
            self.lines.append((int(severity), message))

        def take_errors(self) -> str:
            lines, self.lines = self.lines, deque(maxlen=_LINES_KEPT)
            errors = dict.fromkeys(line for level, line in lines if level <= int(trt.ILogger.ERROR))
            return "; ".join(errors) or "it gave no reason"

    return Log()


@cache
def _runtime() -> Any:
    """It must outlive every engine that it loads."""
    import tensorrt

    return tensorrt.Runtime(tensorrt_log(tensorrt))
