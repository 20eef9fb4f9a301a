"""What the GPU check runs: each of our engines that is installed, and padded transformers."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from gpu_workload import LAYOUT

from h2ce.api.target import Device
from h2ce.engines.base import Engine, GridEngine
from h2ce.engines.flash import FlashEngine
from h2ce.models.bert import EncoderShape
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.layout import Stage

Loader = Callable[[Scorer, Stage], Engine]


def installed_engines(device: Device, scratch: Path) -> dict[str, Loader]:
    def graph(scorer: Scorer, stage: Stage) -> Path:
        from h2ce.export.graph import write_row_graph

        if not (path := scratch / f"{stage}.onnx").exists():
            write_row_graph(scorer.in_precision("fp16"), LAYOUT.row_shape(stage), path)
        return path

    def with_torch(scorer: Scorer, stage: Stage) -> Engine:
        return FlashEngine(scorer, LAYOUT.row_shape(stage), torch.device(str(device)))

    def with_onnxruntime(scorer: Scorer, stage: Stage) -> Engine:
        from h2ce.engines.onnxruntime import onnx_engine

        return onnx_engine(graph(scorer, stage), LAYOUT.row_shape(stage), device)

    def with_tensorrt(scorer: Scorer, stage: Stage) -> Engine:
        import tensorrt

        from h2ce.engines.tensorrt import TensorRTEngine
        from h2ce.export.plan import PlanBuilder

        plan, shape = scratch / f"{stage}.plan", LAYOUT.row_shape(stage)
        builder = PlanBuilder(tensorrt, scratch / "timings")
        builder.build(graph(scorer, stage), plan, shape, stage.max_rows)
        return TensorRTEngine(plan, shape, stage.max_rows, device)

    engines: dict[str, Loader] = {"torch": with_torch}
    if find_spec("onnxscript") and find_spec("onnxruntime") and _onnxruntime_runs_on(device):
        engines["onnxruntime"] = with_onnxruntime
    if find_spec("onnxscript") and find_spec("tensorrt") and device.kind == "cuda":
        engines["tensorrt"] = with_tensorrt
    return engines


def _onnxruntime_runs_on(device: Device) -> bool:
    from h2ce.engines.onnxruntime import onnxruntime

    return f"{device.kind.upper()}ExecutionProvider" in onnxruntime.get_available_providers()


def padded_transformers(shape: EncoderShape, device: Device) -> Callable[[int], Engine]:
    """Give it the tokens in a batch. Its weights are its own, since only its time matters."""
    # cuDNN's attention plans each new shape afresh, which would slow this baseline unfairly.
    torch.backends.cuda.enable_cudnn_sdp(False)
    config: Any = transformers.XLMRobertaConfig.from_dict(
        {
            "vocab_size": shape.vocabulary,
            "max_position_embeddings": shape.positions + 2,
            "hidden_size": shape.width,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "intermediate_size": shape.feed_forward,
            "num_labels": 1,
        }
    )
    with torch.device(str(device)):
        factory: Any = transformers.AutoModelForSequenceClassification
        model = factory.from_config(config, attn_implementation="sdpa")
    return partial(_Padded, model.half().eval())


class _Padded(GridEngine):
    """Batches are sorted by length, and each is padded to its longest."""

    def __init__(self, model: Any, chunk_tokens: int) -> None:
        self._model, self.chunk_tokens = model, chunk_tokens

    @torch.inference_mode()
    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        logits = []
        for batch in batches:
            arrays = batch.token_ids[batch.grid], batch.visible.astype(np.int64)
            ids, mask = (torch.from_numpy(array).to(self._model.device) for array in arrays)
            logits.append(self._model(ids, mask).logits[:, 0])
        return [each.float().cpu().numpy() for each in logits]
