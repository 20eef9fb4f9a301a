"""ONNX Runtime, on a CPU or a GPU."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.engines.base import CHUNK_TOKENS, Engine, GridEngine, RowEngine
from h2ce.pipeline.arrays import Floats, as_tensors, chunks_by_length
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.pack import Rows, RowShape

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, as the library loads.

import onnxruntime as onnxruntime

_FATAL_ONLY = 4  # Its errors are raised too, so logging them would say each twice.
_CUDA = "CUDAExecutionProvider"


def onnx_engine(
    graph: Path, shape: RowShape, device: Device, token_vectors: Floats | None = None
) -> Engine:
    session = _open_session(graph, device)
    if any(tensor.name == "grid" for tensor in session.get_inputs()):
        return FlatGraphEngine(session, token_vectors)
    return RowGraphEngine(session, shape, CHUNK_TOKENS[device.kind])


class FlatGraphEngine(GridEngine):
    def __init__(self, session: Any, token_vectors: Floats | None) -> None:
        self._session, self._token_vectors = session, token_vectors
        self._inputs = [tensor.name for tensor in session.get_inputs()]

    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        inputs = (batch.graph_inputs(self._token_vectors) for batch in batches)
        return [self._session.run(None, {n: each[n] for n in self._inputs})[0] for each in inputs]


class RowGraphEngine(RowEngine):
    def __init__(self, session: Any, shape: RowShape, chunk_tokens: int) -> None:
        self._session, self.shape, self._chunk_tokens = session, shape, chunk_tokens
        # A graph from Optimum takes any width, which spares it the padding at a row's end.
        self._any_width = not isinstance(session.get_inputs()[0].shape[1], int)

    def score_rows(self, rows: Rows, logits: Floats) -> None:
        widths = np.count_nonzero(rows.segments, axis=1)
        if not self._any_width:
            widths = np.sign(widths) * rows.segments.shape[1]
        for chunk in chunks_by_length(widths, self._chunk_tokens):
            *by_token, cls_offsets, numbers = (array[chunk] for array in rows)
            trimmed = [array[:, : widths[chunk[0]]] for array in by_token]
            inputs = as_tensors(Rows._make([*trimmed, cls_offsets, numbers]))
            [logits[chunk]] = self._session.run(None, inputs)


def _open_session(graph: Path, device: Device) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # An idle stage's threads would otherwise spin on the cores that the other stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # An 8-bit graph is TensorRT's, and runs here just as it is written, to be checked.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.enable_mem_pattern = False  # It keeps a plan for every shape, and ours all differ.
    provider: object = "CPUExecutionProvider"
    if device.kind == "cuda":
        if _CUDA not in onnxruntime.get_available_providers():
            raise ModelError(
                f"{device} was asked for, but this ONNX Runtime is built for the CPU alone; "
                "install onnxruntime-gpu in its place"
            )
        onnxruntime.preload_dlls()  # Finds the cuBLAS and cuDNN that pip installed.
        provider = (_CUDA, {"device_id": device.number, "use_tf32": 0})
    try:
        # Left to itself, it answers any CUDA error by moving to the CPU.
        session = onnxruntime.InferenceSession(graph, options, [provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise ModelError(f"cannot load {graph} on {device}: {error}") from None
    if device.kind == "cuda" and session.get_providers()[0] != _CUDA:
        raise ModelError(
            f"{device} was asked for, but ONNX Runtime finds no GPU or no CUDA library"
        )
    return session
