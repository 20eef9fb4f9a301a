"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

from h2ce.limits import MAX_TOP_K

ModelArgument = Annotated[str, Argument(help="A Hub id, a folder, or 'starter'.")]
FormatOption = Annotated[
    str | None,
    Option(help="h2ce, poiss, poiss+numbers, text or a TOML file, unless the model has its own."),
]
TopKOption = Annotated[
    int, Option(min=0, max=MAX_TOP_K, help="How many stage 2 compares; 0 skips it.")
]
