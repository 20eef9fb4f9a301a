"""OpenVINO on a CPU. It reads the same graphs over flat tokens as ONNX Runtime."""

import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import Precision
from h2ce.engines.base import GridEngine
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.grid import TOKEN_VECTORS_INPUT, GridBatch

# Importing OpenVINO sends a usage event, unless this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as openvino  # noqa: E402

_STREAMS = 2
"""Chunks at once, each on half of the cores. Threads that share a chunk wait at every operation."""
_CHUNK_TOKENS, _USUAL_WIDTH = 768, 384
"""So many tokens of that width fit a core's cache. A narrower model takes more in a call."""
_SIZES_OF_A_CHUNK = 24


def has_native_bf16() -> bool:
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine(GridEngine):
    streams = _STREAMS

    def __init__(self, graph: Path, precision: Precision, token_vectors: Floats | None) -> None:
        self._token_vectors = token_vectors
        width = _USUAL_WIDTH if token_vectors is None else token_vectors.shape[1]
        self.chunk_tokens = _CHUNK_TOKENS * max(1, _USUAL_WIDTH // width)
        self.width_step = 16 if precision == "int8" else None
        if precision == "bf16" and not has_native_bf16():
            raise ModelError("this processor has no bf16 instructions; export in fp32 or int8")
        settings = {
            # Left to itself, it picks bf16 wherever it can.
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            "NUM_STREAMS": str(_STREAMS),
            "ENABLE_CPU_PINNING": "NO",  # Both stages would be pinned to the same cores.
        }
        try:
            model = openvino.Core().compile_model(graph, "CPU", settings)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ModelError(f"cannot load {graph}: {cause}") from None
        names = {TOKEN_VECTORS_INPUT, *GridBatch._fields}
        self._inputs = [min(tensor.names & names) for tensor in model.inputs]
        self._lock = threading.Lock()
        self._requests = openvino.AsyncInferQueue(model, 2 * _STREAMS)
        self._requests.set_callback(
            lambda request, logits: np.copyto(logits, request.get_output_tensor().data)
        )

    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        logits = []
        with self._lock, ExitStack() as then:
            then.callback(self._requests.wait_all)
            for batch in batches:
                rounded = batch.rounded_up(self.chunk_tokens // _SIZES_OF_A_CHUNK)
                inputs = rounded.graph_inputs(self._token_vectors)
                logits.append(np.full(len(batch.grid), np.nan, np.float32))
                self._requests.start_async([inputs[name] for name in self._inputs], logits[-1])
        return logits
