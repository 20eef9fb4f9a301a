"""The models that one server holds. Each has an ensemble of its own, behind the one front."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from h2ce.api.contract import step_prefix
from h2ce.api.errors import ModelError
from h2ce.api.result import model_id
from h2ce.repository import REPOSITORY_VERSION, Repository

_VARIABLE = "H2CE_REPOSITORIES"


class Served(NamedTuple):
    name: str
    prefix: str
    """Of its models' names in Triton."""
    repository: Repository
    id: str
    """Every answer carries it."""


def named_folders(arguments: Sequence[str]) -> dict[str, Path]:
    """From `[NAME=]DIR` for each."""
    folders: dict[str, Path] = {}
    for argument in arguments:
        name, is_named, folder = argument.partition("=")
        if not is_named or Path(argument).exists():
            name, folder = _name_of(Path(argument)), argument
        if not name or "/" in name:
            raise ModelError(f"'{name}' cannot name a model; give NAME=DIR, with no slash in NAME")
        if name in folders:
            raise ModelError(f"two models are called '{name}'; name them, as in old=DIR new=DIR")
        folders[name] = Path(folder)
    return folders


def lineup(folders: Path | Mapping[str, Path]) -> list[Served]:
    named = {_name_of(folders): folders} if isinstance(folders, Path) else folders
    models: list[Served] = []
    for name, folder in named.items():
        repository = Repository.open(folder, beside=[each.repository for each in models])
        own_id = model_id(name, repository.manifest.digest)
        models.append(Served(name, step_prefix(name, list(named)), repository, own_id))
    return models


def as_environment(models: Sequence[Served]) -> dict[str, str]:
    folders = {each.name: str(each.repository.folder.resolve()) for each in models}
    return {_VARIABLE: msgspec.json.encode(folders).decode()}


def lineup_in_triton(own_folder: Path) -> list[Served]:
    """A stock Triton is told nothing, and serves the repository that its models lie in."""
    if _VARIABLE not in os.environ:
        [only] = lineup(own_folder.parent)
        if only.repository.manifest.version < REPOSITORY_VERSION:
            raise ModelError("its files for Triton are of an earlier h2ce; run `h2ce configure`")
        return [only]
    folders = msgspec.json.decode(os.environ[_VARIABLE], type=dict[str, str])
    return lineup({name: Path(folder) for name, folder in folders.items()})


def _name_of(folder: Path) -> str:
    return folder.resolve().name if folder.name in ("", "..") else folder.name
