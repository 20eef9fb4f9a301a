"""Export a model that our own encoder runs."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from h2ce.api.errors import ModelError
from h2ce.api.target import CPU, DEFAULT_TARGET, Device, Target
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.engines.base import Engine
from h2ce.engines.parity import Parity, Reference
from h2ce.engines.tensorrt import Platform
from h2ce.engines.torch import TorchEngine, check_gpu, torch_device
from h2ce.export.build import build
from h2ce.export.calibration import quantized
from h2ce.export.draft import write_repository
from h2ce.export.graph import write_flat_graph, write_row_graph
from h2ce.export.trial import TRIAL_FILE, Drawn, Trial
from h2ce.models.checkpoint import Model
from h2ce.models.scorer import Scorer
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.probe import probe_sequences
from h2ce.repository import (
    REPOSITORY_VERSION,
    Manifest,
    engine_file,
    open_engine,
    reference_file,
    token_vectors_file,
    token_vectors_path,
)
from h2ce.terminal.progress import console

_EIGHT_BITS = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}
_GPU, _TORCH_FP8 = Device("cuda"), Target("torch", "fp8", "cuda")


def export(
    model: Model,
    destination: Path,
    target: Target = DEFAULT_TARGET,
    requests: Path | None = None,
    reading: Reading = AS_IT_IS,
) -> Manifest:
    """8 bits need `requests` like those that will be served, and nothing else takes them."""
    if (target.precision in _EIGHT_BITS) != (requests is not None):
        raise ModelError("--calibration REQUESTS goes with int8 and fp8, and they need it")
    if (target.precision, target.device) == ("int8", "cpu") and _lacks_vnni():
        console.print(
            "This processor has no VNNI instructions, so int8 will be no faster here than fp32. "
            "Export in fp32, unless this will be served on one that has them."
        )
    # These two need the GPU, and say so before the minutes of exporting.
    if target == _TORCH_FP8:
        if not torch.cuda.is_available():
            raise ModelError("the torch engine's FP8 is judged on a GPU, so export it on one")
        check_gpu(torch_device(_GPU), target.precision)
    if target.engine == "tensorrt":
        Platform.of(_GPU)
        with tempfile.TemporaryDirectory(prefix="h2ce-") as scratch:
            graphs = Path(scratch, "onnx")
            export(model, graphs, replace(target, engine="onnxruntime"), requests, reading)
            return build(graphs, destination, _GPU, requests=requests, reading=reading)
    if requests is None:
        write_stage = partial(_write_stage, model, target)
    else:
        exact = {stage: TorchEngine(model.scorer(stage)) for stage in model.layout.stages}
        drawn = Drawn.of(requests, model.tokenizer, reading.for_format(model.config.format))
        calibrating, judging = (Trial(model.layout, each, exact) for each in drawn)
        write_stage = partial(_write_8_bit_stage, model, target, calibrating, judging)
    label, config = model.source.label, model.config
    manifest = Manifest(
        REPOSITORY_VERSION, label, target, model.layout, config.format, config.preparation
    )
    return write_repository(destination, manifest, model.tokenizer_file, write_stage)


def _lacks_vnni() -> bool:
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx2")) and not (has.get("avx_vnni") or has.get("avx512_vnni"))


def _write_stage(model: Model, target: Target, stage: Stage, folder: Path) -> Parity:
    console.print(f"Exporting the {stage} stage ...")
    exact = model.scorer(stage)
    reference = _save_reference(model, stage, exact, folder)
    scorer = exact.in_precision(target.precision)
    engines = [_write_engine(model, target, stage, scorer, folder)]
    # On a CPU these engines compute an FP16 model in FP32, so it takes another to show overflow.
    if target.precision == "fp16":
        engines.append(TorchEngine(scorer))
    what = f"the {stage} stage"
    return Parity(max(reference.check(each, target.precision, what) for each in reversed(engines)))


def _write_8_bit_stage(
    model: Model, target: Target, calibrating: Trial, judging: Trial, stage: Stage, folder: Path
) -> Parity:
    """Seeded sequences are unlike any real text, so on them the graph need only match itself."""
    console.print(f"Calibrating and exporting the {stage} stage ...")
    rough = quantized(
        model.scorer(stage), calibrating.sequences(stage), _EIGHT_BITS[target.precision]
    )
    stored = rough.in_precision("fp16" if target.device == "cuda" else "fp32")
    engine = _write_engine(model, target, stage, stored, folder)
    reference = _save_reference(model, stage, rough, folder)
    reference.check(engine, target.precision, f"the {stage} stage")
    if target.engine == "onnxruntime":  # Only `h2ce build` will have the real thing.
        judging.save(folder / TRIAL_FILE)
        engine = TorchEngine(rough)
    return judging.judge(stage, engine)


def _save_reference(model: Model, stage: Stage, scorer: Scorer, folder: Path) -> Reference:
    probe = probe_sequences(model.layout, stage, model.config.encoder.vocabulary)
    reference = Reference(probe, TorchEngine(scorer)(probe))
    reference.save(folder / reference_file(stage), model.layout.row_shape(stage))
    return reference


def _write_engine(
    model: Model, target: Target, stage: Stage, scorer: Scorer, folder: Path
) -> Engine:
    """Return what was written, as it loads on a CPU, or on the GPU that its kernels need."""
    path, shape = folder / engine_file(stage, target.engine), model.layout.row_shape(stage)
    if not target.reads_rows:
        _write_token_vectors(scorer, stage, folder)
    if target.engine == "torch":
        scorer.save(path, with_token_vectors=False)
    elif target.device == "cpu":
        write_flat_graph(scorer, shape, path)
    else:
        write_row_graph(scorer, shape, path)
    device, vectors = _GPU if target == _TORCH_FP8 else CPU, token_vectors_path(folder, stage)
    return open_engine(folder, target, model.layout, stage, device, vectors)


def _write_token_vectors(scorer: Scorer, stage: Stage, folder: Path) -> None:
    own, before = (
        scorer.encoder.tokens.weight.detach().numpy(),
        token_vectors_path(folder, stage),
    )
    if before is None or not np.array_equal(own, np.load(before, mmap_mode="r")):
        np.save(folder / token_vectors_file(stage), own)
