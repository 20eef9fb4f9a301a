"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

ModelArgument = Annotated[str, Argument(help="A Hub id, a folder, or 'starter'.")]
FormatOption = Annotated[
    str | None,
    Option(help="h2ce, poiss, text or a TOML file. Needed unless the model names its own."),
]
