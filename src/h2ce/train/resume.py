"""All that a stage's training has come to, kept on disk until the whole run is done."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open

from h2ce.api.errors import ModelError
from h2ce.models.weights import Weights, write_weights
from h2ce.train.summary import StageRecord
from h2ce.train.trainable import Trainable

_WEIGHT, _BEST = "weight", "best"


def check_is_new(output: Path) -> None:
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise ModelError(
            f"{output} already exists, and training never overwrites; name a new folder"
        )


def unfinished_folder(output: Path) -> Path:
    return output.resolve().with_name(f"{output.resolve().name}.unfinished")


@dataclass
class TrainingState:
    trainable: Trainable
    optimizer: torch.optim.Optimizer
    record: StageRecord = field(default_factory=StageRecord)
    best: Weights = field(default_factory=dict)
    """The weights at `record.kept_step`, where there is validation."""


@dataclass(frozen=True)
class ResumePoint:
    path: Path
    run: str
    """A digest of the model, data and recipe. State from another run is never continued."""

    def save(self, state: TrainingState) -> None:
        """One file, replaced whole, so a kill or a power cut leaves the last point or this one."""
        tensors = {f"{name}/{_BEST}": tensor for name, tensor in state.best.items()} | {
            f"{name}/{part}": tensor
            for name, parameter in state.trainable.parameters.items()
            for part, tensor in ({_WEIGHT: parameter} | state.optimizer.state[parameter]).items()
        }
        draft, record = self.path.with_suffix(".draft"), msgspec.json.encode(state.record).decode()
        write_weights(draft, tensors, {"run": self.run, "record": record})
        with draft.open("rb") as file:
            os.fsync(file)
        draft.replace(self.path)

    def restore(self, state: TrainingState) -> None:
        if not self.path.exists():
            return
        try:
            saved: Any = safe_open(self.path, "pt")
        except SafetensorError as error:
            raise ModelError(f"{self.path} is damaged ({error}); delete it to start over") from None
        if saved.metadata()["run"] != self.run:
            raise ModelError(
                f"{self.path.parent} holds an unfinished run with another model, data or "
                "settings; repeat that command to finish it, or delete the folder"
            )
        state.record = msgspec.json.decode(saved.metadata()["record"], type=StageRecord)
        for key in saved.keys():  # noqa: SIM118 (it is not a dict)
            name, part = key.split("/")
            parameter, tensor = state.trainable.parameters[name], saved.get_tensor(key)
            if part == _WEIGHT:
                parameter.data.copy_(tensor)
            elif part == _BEST:
                state.best[name] = tensor.clone()
            else:
                state.optimizer.state[parameter][part] = tensor.to(parameter.device, copy=True)
