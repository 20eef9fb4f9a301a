"""Export a model that our own encoder runs."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from h2ce.checkpoints.checkpoint import Model
from h2ce.engines.flash import FlashEngine
from h2ce.engines.onnxruntime import onnx_engine
from h2ce.engines.tensorrt import Platform
from h2ce.engines.torch import TorchEngine
from h2ce.export.build import build
from h2ce.export.draft import write_repository
from h2ce.export.graph import write_flat_graph, write_row_graph
from h2ce.model.scorer import Scorer
from h2ce.parity import Reference
from h2ce.progress import console
from h2ce.repository import REPOSITORY_VERSION, Manifest, engine_file, reference_file
from h2ce.stages.layout import Stage
from h2ce.stages.pack import pack
from h2ce.stages.probe import probe_sequences
from h2ce.target import CPU, DEFAULT_TARGET, Device, Target


def export(model: Model, destination: Path, target: Target = DEFAULT_TARGET) -> Manifest:
    if target.engine == "tensorrt":
        Platform.of(gpu := Device("cuda"))  # Fail before the minutes of exporting, not after.
        with tempfile.TemporaryDirectory(prefix="h2ce-") as graphs:
            export(model, Path(graphs, "onnx"), replace(target, engine="onnxruntime"))
            return build(Path(graphs, "onnx"), destination, gpu)
    manifest = Manifest(
        REPOSITORY_VERSION, model.source.label, target, model.layout, model.config.format
    )
    write_stage = partial(_write_stage, model, target)
    return write_repository(destination, manifest, model.tokenizer_file, write_stage)


def _write_stage(model: Model, target: Target, stage: Stage, folder: Path) -> float:
    console.print(f"Exporting the {stage} stage ...")
    shape, exact = model.layout.row_shape(stage), model.scorer(stage)
    probe = probe_sequences(model.layout, stage, model.config.encoder.vocabulary)
    reference = Reference(*pack(probe, shape), TorchEngine(exact).score(probe))
    check = partial(reference.check, precision=target.precision, what=f"the {stage} stage")
    scorer, path = exact.in_precision(target.precision), folder / engine_file(stage, target.engine)

    if target.engine == "torch":
        scorer.save(path)
        reference.save(folder / reference_file(stage))
        if target.precision == "fp32":
            return check(TorchEngine(Scorer.load(path)))
        return check(FlashEngine(Scorer.load(path), shape, torch.device("cpu"), chunk_tokens=512))
    if target.device == "cpu":
        write_flat_graph(scorer, shape, path)
        return check(onnx_engine(path, CPU))
    # ONNX Runtime's CPU provider computes an FP16 graph in FP32, so only torch can show overflow.
    error = check(TorchEngine(scorer))
    write_row_graph(scorer, shape, path)
    reference.save(folder / reference_file(stage))
    return max(error, check(onnx_engine(path, CPU)))
