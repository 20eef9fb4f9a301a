"""A stage's weights and optimiser state, kept on disk until the whole run is done."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from h2ce.errors import ModelError

_WEIGHT = "weight"


@dataclass(frozen=True)
class SavedState:
    path: Path
    run: str
    """A digest of the model, data and recipe. State from another run is never continued."""
    interval_seconds: float

    def save(
        self, step: int, parameters: Mapping[str, nn.Parameter], optimizer: torch.optim.Optimizer
    ) -> None:
        tensors = {
            f"{name}/{part}": tensor.detach().cpu()
            for name, parameter in parameters.items()
            for part, tensor in ({_WEIGHT: parameter} | optimizer.state[parameter]).items()
        }
        draft = self.path.with_suffix(".draft")
        save_file(tensors, draft, metadata={"run": self.run, "step": str(step)})
        draft.replace(self.path)

    def restore(
        self, parameters: Mapping[str, nn.Parameter], optimizer: torch.optim.Optimizer
    ) -> int:
        """Return the number of steps already done."""
        if not self.path.exists():
            return 0
        with safe_open(self.path, "pt") as saved:
            if saved.metadata()["run"] != self.run:
                raise ModelError(
                    f"{self.path.parent} holds an unfinished run with another model, data or "
                    "settings; repeat that command to finish it, or delete the folder"
                )
            for key in saved.keys():  # noqa: SIM118 (it is not a dict)
                name, part = key.split("/")
                parameter, tensor = parameters[name], saved.get_tensor(key)
                if part == _WEIGHT:
                    parameter.data.copy_(tensor)
                else:  # AdamW counts its steps on the CPU.
                    device = "cpu" if part == "step" else parameter.device
                    optimizer.state[parameter][part] = tensor.to(device, copy=True)
            return int(saved.metadata()["step"])
