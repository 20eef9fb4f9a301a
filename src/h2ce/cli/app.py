"""The entry point."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from h2ce.api.errors import H2ceError
from h2ce.cli.bench import bench, perf_analyzer
from h2ce.cli.distill import distill
from h2ce.cli.doctor import doctor
from h2ce.cli.evaluate import evaluate
from h2ce.cli.export import build, export
from h2ce.cli.extras import advice
from h2ce.cli.inspect import inspect
from h2ce.cli.rerank import rerank
from h2ce.cli.rest import rest
from h2ce.cli.serve import configure, serve
from h2ce.cli.signals import interrupt_on_signals
from h2ce.cli.synthesize import synthesize
from h2ce.cli.token import token
from h2ce.cli.train import train

_COMMANDS = (
    rerank,
    inspect,
    export,
    build,
    serve,
    configure,
    rest,
    token,
    train,
    distill,
    synthesize,
    evaluate,
    bench,
    perf_analyzer,
    doctor,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich would draw boxes, also into a pipe.
)
for command in _COMMANDS:
    app.command()(command)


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
    interrupt_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A place's name may be beyond the terminal.
    try:
        app()
    except (H2ceError, OSError) as error:
        sys.exit(f"h2ce: {error}")
    except ModuleNotFoundError as error:
        if (remedy := advice(error.name or "", sys.argv[1:])) is None:
            raise
        sys.exit(f"h2ce: {remedy}")
