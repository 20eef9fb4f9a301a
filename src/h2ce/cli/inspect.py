from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from h2ce.api.errors import InvalidRequestError
from h2ce.cli import options
from h2ce.cli.rerank import position_in

_MOST_CELLS = 250_000  # They are read in about a second.


def inspect(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="Places or requests.")],
    format: Annotated[str, Option(help="A built-in format, or a TOML file.")] = "h2ce",
    near: Annotated[str | None, Option(metavar="LAT,LON", help="Where the user is.")] = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Show how a file's columns are read. It also prints the text that a model would get."""
    from h2ce.data.files.records import Row
    from h2ce.data.files.rows import place_rows
    from h2ce.explain.columns import print_columns
    from h2ce.pipeline.formats.schema import load_format

    reading = options.reading(column, encoding).for_format(loaded := load_format(format))
    rows: list[Row] = []
    count = 0
    for row in place_rows(file, reading):
        if (count := count + len(row[1])) > _MOST_CELLS:
            print(f"The file is large, so only its first {len(rows):,} rows are read.")
            break
        rows.append(row)
    if not count:
        raise InvalidRequestError(f"{file} holds no record")
    print_columns(rows, reading, loaded, position_in(near))
