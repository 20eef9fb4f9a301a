"""From a repository of ONNX graphs to one of TensorRT plans. It needs a GPU, but no torch."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.engines.parity import Parity, Reference
from h2ce.engines.tensorrt import Platform, TensorRTEngine
from h2ce.export.draft import write_repository
from h2ce.export.plan import PlanBuilder
from h2ce.export.repository import (
    REPOSITORY_VERSION,
    TOKENIZER_PATH,
    Manifest,
    Repository,
    engine_file,
    reference_file,
)
from h2ce.pipeline.layout import Stage
from h2ce.terminal.progress import console, nested_progress


def build(
    source: Path, destination: Path, device: Device, timing_cache: Path | None = None
) -> Manifest:
    graphs = Repository.open(source).manifest
    if (graphs.target.engine, graphs.target.device, graphs.layout.packed) != (
        "onnxruntime",
        "cuda",
        True,
    ):
        raise ModelError(
            f"TensorRT cannot build {source}; it takes what `h2ce export MODEL DIR --precision "
            "fp16` makes of an XLM-R, RoBERTa or BERT model"
        )
    if destination.resolve() == source.resolve():
        raise ModelError("name a new folder for the plans: the next GPU will need the graphs again")
    platform = Platform.of(device)
    import tensorrt

    builder = PlanBuilder(tensorrt, timing_cache or _default_timing_cache(platform))

    def write_stage(stage: Stage, folder: Path) -> Parity:
        console.print(f"Building the {stage} stage with {platform} ...")
        graph, plan = (
            source / engine_file(stage, "onnxruntime"),
            folder / engine_file(stage, "tensorrt"),
        )
        shape = graphs.layout.row_shape(stage)
        with nested_progress() as phases:
            builder.build(graph, plan, shape, stage.max_rows, phases)
        console.print(*builder.remarks, sep="\n")
        shutil.copyfile(source / reference_file(stage), folder / reference_file(stage))
        engine = TensorRTEngine(plan, shape, stage.max_rows, device)
        reference = Reference.load(source / reference_file(stage))
        error = reference.check(engine, graphs.target.precision, f"the {stage} plan")
        before = graphs.parity[stage]
        return replace(before, logit_error=max(error, before.logit_error))

    target = replace(graphs.target, engine="tensorrt")
    manifest = msgspec.structs.replace(
        graphs, version=REPOSITORY_VERSION, target=target, platform=platform
    )
    return write_repository(destination, manifest, source / TOKENIZER_PATH, write_stage)


def _default_timing_cache(platform: Platform) -> Path:
    name = f"{platform.tensorrt}-{platform.gpu}.timing".replace(" ", "-").replace("/", "-")
    return Path.home() / ".cache" / "h2ce" / name
