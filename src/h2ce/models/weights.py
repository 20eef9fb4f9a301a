"""Tensors by name, and their files."""

import re
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from h2ce.api.errors import ModelError

Weights = dict[str, Tensor]


def read_weights(path: Path) -> Weights:
    """In FP32."""
    try:
        return {name: tensor.float() for name, tensor in load_file(path).items()}
    except (SafetensorError, FileNotFoundError) as error:
        raise ModelError(f"{path} is missing or damaged: {error}") from None


def renamed(weights: Weights, renames: Mapping[str, str]) -> Weights:
    """Each pattern is replaced in turn."""
    for pattern, replacement in renames.items():
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    return weights


def write_weights(
    path: Path, weights: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    try:
        save_file(
            {name: t.detach().cpu().contiguous() for name, t in weights.items()}, path, metadata
        )
    except SafetensorError as error:
        raise ModelError(f"cannot write {path}: {error}") from None
