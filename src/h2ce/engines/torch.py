"""The torch model as an engine."""

from collections.abc import Iterable

import torch

from h2ce.api.errors import ModelError
from h2ce.api.target import Device, Precision
from h2ce.engines.base import CHUNK_TOKENS, Engine, GridEngine
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.pack import RowShape

_FLASH_ATTENTION_CAPABILITY = (8, 0)


def torch_engine(scorer: Scorer, shape: RowShape, precision: Precision, device: Device) -> Engine:
    on_device = torch_device(device)
    if device.kind == "cpu" or precision == "fp32":
        return TorchEngine(scorer.in_precision("fp32").to(on_device))
    if torch.cuda.get_device_capability(on_device) < _FLASH_ATTENTION_CAPABILITY:
        raise ModelError(
            f"the torch engine's FP16 needs an Ampere GPU or later, and {device} is a "
            f"{torch.cuda.get_device_name(on_device)}; use the tensorrt or onnxruntime engine"
        )
    from h2ce.engines.flash import FlashEngine

    return FlashEngine(scorer, shape, on_device)


class TorchEngine(GridEngine):
    """Runs the model just as training does."""

    def __init__(self, scorer: Scorer, mixed_precision: bool = False) -> None:
        self._scorer, self._mixed_precision = scorer, mixed_precision
        self.chunk_tokens = CHUNK_TOKENS["cuda" if scorer.head.logit.weight.is_cuda else "cpu"]

    @torch.inference_mode()
    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        return [self._scorer.score(each, self._mixed_precision).cpu().numpy() for each in batches]


def torch_device(device: Device) -> torch.device:
    """A GPU that is not there is an error, never a reason to use the CPU."""
    if device.kind == "cuda" and device.number >= (count := torch.cuda.device_count()):
        raise ModelError(f"{device} was asked for, but torch {torch.__version__} sees {count} GPUs")
    return torch.device(str(device))
