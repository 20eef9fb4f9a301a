"""What the GPU check runs: each of our engines, and padded transformers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpu.report import Skipped, require
from gpu.workload import LAYOUT
from h2ce.api.errors import ModelError
from h2ce.api.target import Device, EngineName, Precision
from h2ce.engines.base import Engine, GridEngine
from h2ce.engines.torch import check_gpu, torch_device, torch_engine
from h2ce.models.encoder import EncoderShape
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.layout import Stage


def check_available(name: EngineName, precision: Precision, device: Device) -> None:
    on_gpu = device.kind == "cuda"
    if on_gpu and precision == "fp8" and not has_fp8(device):
        raise Skipped("the card has no FP8, which came with Ada")
    if name == "torch" and on_gpu:
        try:
            check_gpu(torch_device(device), precision)
        except ModelError as error:
            raise Skipped(error) from None
    if name != "torch":
        require("onnxscript", name)
    if name == "tensorrt" and not on_gpu:
        raise Skipped("it needs a GPU")
    if name == "onnxruntime":
        from h2ce.engines.onnxruntime import onnxruntime

        if f"{device.kind.upper()}ExecutionProvider" not in onnxruntime.get_available_providers():
            raise Skipped("its CPU build is installed, and not onnxruntime-gpu")


def has_fp8(device: Device) -> bool:
    return device.kind == "cuda" and torch.cuda.get_device_capability(device.number) >= (8, 9)


def load(
    name: EngineName,
    precision: Precision,
    scorer: Scorer,
    stage: Stage,
    device: Device,
    scratch: Path,
) -> Engine:
    """Graphs and plans stay in `scratch`, for the next step that wants them."""
    shape, graph = LAYOUT.row_shape(stage), scratch / f"{stage}-{precision}.onnx"
    if name == "torch":
        return torch_engine(scorer, shape, precision, device)
    if not graph.exists():
        from h2ce.export.graph import write_row_graph

        write_row_graph(scorer.in_precision("fp16").cpu(), shape, graph)
    if name == "onnxruntime":
        from h2ce.engines.onnxruntime import onnx_engine

        return onnx_engine(graph, shape, device)
    import tensorrt

    from h2ce.engines.tensorrt import TensorRTEngine
    from h2ce.export.plan import PlanBuilder

    if not (plan := graph.with_suffix(".plan")).exists():
        PlanBuilder(tensorrt, scratch / "timings").build(graph, plan, shape)
    return TensorRTEngine(plan, shape, device)


class PaddedTransformers(GridEngine):
    """Batches are sorted by length, and each is padded to its longest.

    Its weights are its own, since only its time matters.
    """

    def __init__(self, shape: EncoderShape, device: Device) -> None:
        import transformers

        # cuDNN's attention plans each new shape afresh, which would slow this baseline unfairly.
        torch.backends.cuda.enable_cudnn_sdp(False)
        kinds: Any = {
            "bert": transformers.XLMRobertaConfig,
            "modernbert": transformers.ModernBertConfig,
        }
        config: Any = kinds[shape.family].from_dict(
            {
                "vocab_size": shape.vocabulary,
                "max_position_embeddings": shape.positions + 2,
                "hidden_size": shape.width,
                "num_hidden_layers": shape.layers,
                "num_attention_heads": shape.heads,
                "intermediate_size": shape.feed_forward,
                "num_labels": 1,
                "pad_token_id": 1,
                "classifier_pooling": shape.pooling,
            }
        )
        with torch.device(str(device)):
            factory: Any = transformers.AutoModelForSequenceClassification
            self._model = factory.from_config(config, attn_implementation="sdpa").half().eval()

    @torch.inference_mode()
    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        logits = []
        for batch in batches:
            arrays = batch.token_ids[batch.grid], batch.visible.astype(np.int64)
            ids, mask = (torch.from_numpy(array).to(self._model.device) for array in arrays)
            logits.append(self._model(ids, mask).logits[:, 0])
        return [each.float().cpu().numpy() for each in logits]
