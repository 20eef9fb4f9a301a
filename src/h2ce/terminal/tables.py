"""Tables on standard output. Piped, they have no decoration, and a user's text is never markup."""

import re
from collections.abc import Collection, Mapping, Sequence

_PIPED_WIDTH = 160
_MAX_CELL = 32
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)


def print_rows(
    rows: Sequence[Mapping[str, str]], left: Collection[str], widest: int | None = _MAX_CELL
) -> None:
    """Columns are aligned right unless named in `left`, and an empty one is left out."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    columns = (
        Column(each, max_width=widest)
        if each in left
        else Column(each, justify="right", no_wrap=True)
        for each in headings
    )
    table = Table(*columns, box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False)
    for row in rows:
        cells = (printable(row[heading]) for heading in headings)
        table.add_row(*(Text(cell, no_wrap=True, overflow="ellipsis") for cell in cells))
    with console.capture() as drawn:
        console.print(table)
    print(*(line.rstrip() for line in drawn.get().splitlines()), sep="\n", flush=True)


def printable(text: str) -> str:
    """Whatever would act on the terminal, break a line or turn it round is shown as a space."""
    return _UNPRINTABLE.sub(" ", text)
