from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from h2ce.cli.options import FormatOption, ModelArgument


def export(
    model: ModelArgument,
    folder: Annotated[Path, Argument(metavar="DIR", help="The repository to write.")],
    format: FormatOption = None,
    engine: Annotated[Literal["onnxruntime"], Option(help="What runs the model.")] = "onnxruntime",
    precision: Literal["fp32"] = "fp32",
) -> None:
    """Write a model as a Triton model repository, checked against the model itself."""
    from h2ce.export.run import export
    from h2ce.model.checkpoint import load_model
    from h2ce.progress import console

    manifest = export(load_model(model, format), folder)
    console.print(
        f"Wrote {folder} ({engine}, {precision}, format {manifest.format.name}). "
        f"Largest logit error against torch: {max(manifest.parity.values()):.1e}."
    )
