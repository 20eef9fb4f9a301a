"""ONNX Runtime on the CPU."""

import os
from pathlib import Path

from h2ce.arrays import Floats
from h2ce.engines.base import UnpackingEngine
from h2ce.errors import ModelError
from h2ce.stages.grid import GridBatch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, as the library loads.

import onnxruntime

_FATAL_ONLY = 4  # Its errors are raised too, so logging them would say each twice.


class OnnxRuntimeEngine(UnpackingEngine):
    def __init__(self, graph: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # An idle stage's threads would otherwise spin on the cores that the other stage needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False  # It keeps a plan for every shape, and ours all differ.
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ModelError(f"{graph} is damaged: {error}") from None
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def score_chunk(self, batch: GridBatch) -> Floats:
        logits: Floats
        [logits] = self._session.run(None, {name: getattr(batch, name) for name in self._inputs})
        return logits
