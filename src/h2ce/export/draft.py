"""A repository in the making. It takes its place only once it is whole and checked."""

import shutil
from collections.abc import Callable
from pathlib import Path

import msgspec

from h2ce.api.errors import ModelError
from h2ce.engines.parity import Parity
from h2ce.pipeline.layout import Stage
from h2ce.repository import (
    MANIFEST_FILE,
    REPOSITORY_VERSION,
    TOKENIZER_PATH,
    Manifest,
)
from h2ce.serve.configs import derived_configs, triton_files, write_files
from h2ce.storage.publishing import published_folder
from h2ce.storage.versioned import read_versioned, sha256_of, write_versioned

_MAX_GRAPH_WIDTH = 512


def write_repository(
    destination: Path,
    manifest: Manifest,
    tokenizer_file: Path,
    write_stage: Callable[[Stage, Path], Parity],
) -> Manifest:
    """`write_stage` writes a stage's files under the folder, and checks them."""
    _check_replaceable(destination)
    layout, target = manifest.layout, manifest.target
    if target.reads_rows and layout.max_tokens > _MAX_GRAPH_WIDTH:
        raise ModelError(
            f"a GPU graph pays for a row's whole width, so it takes {_MAX_GRAPH_WIDTH} tokens at "
            f"most and not {layout.max_tokens:,}; set `max_tokens` in a format file of your own"
        )
    text_files = triton_files(derived_configs(manifest))
    with published_folder(destination) as folder:
        write_files(folder, text_files)
        shutil.copyfile(tokenizer_file, folder / TOKENIZER_PATH)
        parity = {stage: write_stage(stage, folder) for stage in layout.stages}
        files = {
            name: None if name in text_files else (folder / name).stat().st_size
            for name in _files_in(folder)
            if not name.endswith(".keep")
        }
        digests = {name: sha256_of(folder / name) for name in files if name not in text_files}
        manifest = msgspec.structs.replace(manifest, parity=parity, files=files, sha256=digests)
        write_versioned(folder / MANIFEST_FILE, manifest)
        for name in files:  # safetensors ignores the umask, and a server may run as another user.
            shutil.copymode(folder / MANIFEST_FILE, folder / name)
    return manifest


def _check_replaceable(destination: Path) -> None:
    """An export may replace an earlier one, but never a file that someone else put there."""
    if destination.exists() and not destination.is_dir():
        raise ModelError(f"{destination} is a file; name a folder")
    ours = {MANIFEST_FILE}
    if (destination / MANIFEST_FILE).is_file():
        ours.update(read_versioned(destination / MANIFEST_FILE, Manifest, REPOSITORY_VERSION).files)
    for name in _files_in(destination):
        if name not in ours and not name.endswith((".keep", ".pyc")):
            raise ModelError(
                f"{destination} holds {name}, which is no part of an export; name another folder"
            )


def _files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)
