"""Write a whole repository, check it, and only then put it in place."""

import shutil
from pathlib import Path

import numpy as np

from h2ce.engines.onnxruntime import OnnxRuntimeEngine
from h2ce.engines.torch import TorchEngine
from h2ce.errors import ModelError
from h2ce.export.graph import write_graph
from h2ce.model.checkpoint import Model
from h2ce.progress import console
from h2ce.publishing import published_folder
from h2ce.repository import (
    MANIFEST_FILE,
    REPOSITORY_VERSION,
    TOKENIZER_FILE,
    Manifest,
    graph_file,
)
from h2ce.stages.grid import GridBatch
from h2ce.stages.layout import Stage
from h2ce.stages.pack import pack
from h2ce.stages.probe import probe_sequences
from h2ce.triton.configs import ensemble_files
from h2ce.versioned import read_versioned, write_versioned

TOLERANCE = 1e-3


def export(model: Model, destination: Path) -> Manifest:
    _check_replaceable(destination)
    text_files = ensemble_files(model.layout)
    with published_folder(destination) as folder:
        for name, text in text_files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        shutil.copyfile(model.tokenizer_file, folder / TOKENIZER_FILE)
        parity = {
            stage: _export_stage(model, stage, folder / graph_file(stage))
            for stage in model.layout.stages
        }
        source = model.source
        manifest = Manifest(
            version=REPOSITORY_VERSION,
            model=f"{source.name}@{source.revision}" if source.revision else source.folder.name,
            engine="onnxruntime",
            precision="fp32",
            layout=model.layout,
            format=model.config.format,
            parity=parity,
            files={
                name: None if name in text_files else (folder / name).stat().st_size
                for name in _files_in(folder)
                if not name.endswith(".keep")
            },
        )
        write_versioned(folder / MANIFEST_FILE, manifest)
    return manifest


def _export_stage(model: Model, stage: Stage, path: Path) -> float:
    """Return the graph's largest logit error, on shapes other than the one it was traced with."""
    console.print(f"Exporting the {stage} stage ...")
    scorer = model.scorer(stage)
    probe = probe_sequences(model.layout, stage, model.config.encoder.vocabulary)
    write_graph(scorer, GridBatch.of(probe.take(np.arange(3, 6))), path)

    rows, slots = pack(probe, model.layout.row_shape(stage))
    served = OnnxRuntimeEngine(path)(rows).ravel()[slots]
    error = float(np.abs(served - TorchEngine(scorer).score(probe)).max())
    if not np.isfinite(error):
        raise ModelError(f"the {stage} stage gives logits that are not finite; check its weights")
    if error > TOLERANCE:
        raise ModelError(
            f"the exported {stage} graph is off by {error:.2g} from the model, "
            f"past the tolerance of {TOLERANCE}"
        )
    return error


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
