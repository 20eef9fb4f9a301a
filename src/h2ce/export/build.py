"""From a repository of ONNX graphs to one of TensorRT plans. It needs a GPU, but no torch."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.engines.parity import Parity, Reference
from h2ce.engines.tensorrt import Platform, TensorRTEngine
from h2ce.export.draft import write_repository
from h2ce.export.plan import PlanBuilder
from h2ce.export.trial import TRIAL_FILE, Drawn, Trial
from h2ce.pipeline.layout import Stage
from h2ce.repository import (
    REPOSITORY_VERSION,
    TOKENIZER_PATH,
    Manifest,
    Repository,
    engine_file,
    reference_file,
)
from h2ce.terminal.progress import console, nested_progress

CUDA_GRAPH_ROWS = 1, 4, 8, 12, 16
"""A cascade's batches. A larger one gains little, since its kernels outlast their launches."""


def build(
    source: Path,
    destination: Path,
    device: Device,
    timing_cache: Path | None = None,
    requests: Path | None = None,
    cuda_graphs: bool = False,
    reading: Reading = AS_IT_IS,
) -> Manifest:
    """8 bits need the `requests` that they were calibrated on, to judge the plans by."""
    graphs = (repository := Repository.open(source)).manifest
    if (graphs.target.engine, graphs.target.device, graphs.layout.packed) != (
        "onnxruntime",
        "cuda",
        True,
    ):
        raise ModelError(
            f"TensorRT cannot build {source}; it takes what `h2ce export MODEL DIR --precision "
            "fp16` makes of a BERT, RoBERTa, XLM-R or ModernBERT model"
        )
    if destination.exists() and destination.samefile(source):  # Perhaps through two mounts.
        raise ModelError("name a new folder for the plans: the next GPU will need the graphs again")
    trial, platform = _trial(repository, requests, reading), Platform.of(device)
    import tensorrt

    from h2ce.engines.cuda import select_gpu

    select_gpu(device)
    builder = PlanBuilder(tensorrt, timing_cache or _default_timing_cache(platform))

    def write_stage(stage: Stage, folder: Path) -> Parity:
        console.print(f"Building the {stage} stage with {platform} ...")
        graph, plan = (
            source / engine_file(stage, "onnxruntime"),
            folder / engine_file(stage, "tensorrt"),
        )
        shape = graphs.layout.row_shape(stage)
        with nested_progress() as phases:
            builder.build(graph, plan, shape, phases)
        console.print(*builder.remarks, sep="\n")
        shutil.copyfile(source / reference_file(stage), folder / reference_file(stage))
        engine = TensorRTEngine(plan, shape, device)
        reference = Reference.load(source / reference_file(stage))
        error = reference.check(engine, graphs.target.precision, f"the {stage} plan")
        if trial is not None:
            return trial.judge(stage, engine)
        before = graphs.parity[stage]
        return replace(before, logit_error=max(error, before.logit_error))

    target = replace(graphs.target, engine="tensorrt")
    manifest = msgspec.structs.replace(
        graphs,
        version=REPOSITORY_VERSION,
        target=target,
        platform=platform,
        cuda_graph_rows=CUDA_GRAPH_ROWS if cuda_graphs else (),
    )
    return write_repository(destination, manifest, source / TOKENIZER_PATH, write_stage)


def _trial(graphs: Repository, requests: Path | None, reading: Reading) -> Trial | None:
    stored = graphs.folder / TRIAL_FILE
    if requests is not None and stored.exists():
        reading = reading.for_format(graphs.manifest.format)
        judging = Drawn.of(requests, graphs.tokenizer(), reading).judging
        return Trial.load(stored, graphs.manifest.layout, judging)
    if stored.exists():
        raise ModelError(
            "8-bit plans are judged on their rankings: pass --calibration with the requests that "
            f"{graphs.folder} was exported with"
        )
    if any(each.agreement for each in graphs.manifest.parity.values()):
        console.print(
            f"{graphs.folder} has no FP32 rankings to judge 8-bit plans by, so only their logits "
            "are checked. Export it again to have both."
        )
    elif requests is not None:
        raise ModelError(f"{graphs.folder} is not in 8 bits, and takes no --calibration")
    return None


def _default_timing_cache(platform: Platform) -> Path:
    name = f"{platform.tensorrt}-{platform.gpu}.timing".replace(" ", "-").replace("/", "-")
    return Path.home() / ".cache" / "h2ce" / name
