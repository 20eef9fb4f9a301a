"""The entry point."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from h2ce.cli.synthesize import synthesize
from h2ce.cli.train import train
from h2ce.errors import H2ceError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (synthesize, train):
    app.command()(command)

_EXTRA_WITH_MODULE = {
    "onnxruntime": "runtime",
    "tokenizers": "runtime",
    "huggingface_hub": "export",
    "onnx": "export",
    "onnxscript": "export",
    "safetensors": "export",
    "torch": "export",
    "peft": "train",
    "pyarrow": "train",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(version("h2ce"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Rerank places by meaning, distance and rating."""


def main() -> None:
    try:
        app()
    except (H2ceError, OSError) as error:
        sys.exit(f"h2ce: {error}")
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_WITH_MODULE.get(error.name or "")) is None:
            raise
        sys.exit(f"h2ce: this needs {error.name}; install h2ce with its [{extra}] or [all] extra")
