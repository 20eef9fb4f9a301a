"""The torch model as an engine."""

import torch

from h2ce.arrays import Floats
from h2ce.engines.base import UnpackingEngine
from h2ce.errors import ModelError
from h2ce.model.scorer import Scorer
from h2ce.stages.grid import GridBatch


class TorchEngine(UnpackingEngine):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @torch.inference_mode()
    def score_chunk(self, batch: GridBatch) -> Floats:
        return self._scorer.score(batch).cpu().numpy()


def torch_device(name: str) -> torch.device:
    """The named device. A GPU that is not there is an error, never a reason to use the CPU."""
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise ModelError(f"device must be cpu, cuda or cuda:N, not '{name}'")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise ModelError(f"{name} was asked for, but torch {torch.__version__} sees {count} GPUs")
    return torch.device(name)
