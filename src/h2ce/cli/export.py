from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from h2ce.api.errors import OtherArchitectureError
from h2ce.api.target import Device, DeviceKind, EngineName, Precision, Target
from h2ce.cli import options

if TYPE_CHECKING:
    from h2ce.repository import Manifest

Destination = Annotated[Path, Argument(metavar="DIR", help="The repository to write.")]


def export(
    model: options.Model,
    folder: Destination,
    format: options.Format = None,
    engine: Annotated[
        EngineName | None,
        Option(help="The library that will run the model.", show_default="the fastest that suits"),
    ] = None,
    precision: Annotated[
        Precision | None, Option(show_default="fp32 on a CPU, fp16 on a GPU")
    ] = None,
    device: Annotated[
        DeviceKind | None,
        Option(help="What it will be served on.", show_default="cpu, if the rest allows"),
    ] = None,
    calibration: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Sample requests, which int8 and fp8 need."),
    ] = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Compile a model for serving. The result is checked against the model itself."""
    target, reading = Target.chosen(engine, precision, device), options.reading(column, encoding)

    from h2ce.export.run import export
    from h2ce.models.checkpoint import load_model
    from h2ce.models.hub import locate
    from h2ce.pipeline.formats.schema import load_format

    try:
        manifest = export(load_model(model, format), folder, target, calibration, reading)
    except OtherArchitectureError:
        if find_spec("optimum") is None:
            raise
        from h2ce.export.optimum import export_with_optimum

        wanted = None if format is None else load_format(format)
        target = Target.chosen(engine or "onnxruntime", precision or "fp32", device)
        manifest = export_with_optimum(locate(model), wanted, folder, target)
    _report(folder, manifest)


def build(
    source: Annotated[Path, Argument(metavar="ONNX_DIR", help="An export with --precision fp16.")],
    folder: Destination,
    device: Annotated[str, Option(help="The GPU to build on, and for: cuda or cuda:N.")] = "cuda",
    timing_cache: Annotated[
        Path | None, Option(help="Makes later builds quicker.", show_default="in ~/.cache/h2ce")
    ] = None,
    calibration: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="For int8 and fp8: the export's sample requests."),
    ] = None,
    cuda_graphs: Annotated[
        bool, Option("--cuda-graphs", help="Have Triton replay small batches as CUDA graphs.")
    ] = False,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Build TensorRT plans from an ONNX export. Run it where they will be served."""
    from h2ce.export.build import build

    gpu, reading = Device.named(device), options.reading(column, encoding)
    _report(folder, build(source, folder, gpu, timing_cache, calibration, cuda_graphs, reading))


def _report(folder: Path, manifest: "Manifest") -> None:
    from h2ce.terminal.progress import console

    console.print(f"Wrote {folder} ({manifest.target}; format {manifest.format.name}).")
    for stage, parity in manifest.parity.items():
        ranks = f"; nDCG@5 of its rankings {parity.agreement:.3f}" if parity.agreement else ""
        console.print(
            f"Against FP32, {stage}: largest logit error {parity.logit_error:.2g}{ranks}."
        )
