"""CSV, with any of the usual separators, and with any title lines above its header."""

import csv
import io
from collections.abc import Iterable
from itertools import islice, zip_longest
from pathlib import Path

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import Reading
from h2ce.data.files.records import Row
from h2ce.fields.columns import column_of, flags_for, likely_heading
from h2ce.terminal.tables import printable

TABLE_SUFFIXES = ".csv", ".tsv", ".txt"
_SEPARATORS = ",;\t|"
_LINES_TO_HEADER = 30
_FENCE = "```"  # It comes along when a table is copied out of a chat or a README.


def read_table(path: Path, needed_field: str, reading: Reading) -> list[Row]:
    lines = list(io.StringIO(reading.text_of(path)))
    start, separator, written = _header(lines, needed_field, reading)
    reading.check_found(path, written)
    header = list(map(reading.heading_for, written))
    if needed_field not in _fields(header):
        likely = likely_heading(needed_field, written) or "HEADING"
        raise InvalidRequestError(
            f"{path} has no header with a `{needed_field}` column in its first {_LINES_TO_HEADER} "
            f"lines, only {printable(', '.join(written))[:200]!r}; "
            f"pass {flags_for(likely, [needed_field])}"
        )
    named = [heading for heading in header if heading]
    if repeated := {heading for heading in named if named.count(heading) > 1}:
        raise InvalidRequestError(f"{path} has two columns called `{min(repeated)}`")

    # Strict about quotes, since one left open would swallow the rows after it.
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    while True:
        where = f"{path}, line {start + reader.line_num + 2}"
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return rows
        except csv.Error as error:
            raise InvalidRequestError(f"{where}: a quotation mark is astray ({error})") from None
        if any(cells[len(header) :]):
            raise InvalidRequestError(
                f"{where} has {len(cells)} cells and the header {len(header)}; a value that holds "
                f"{separator!r} needs quotation marks around it"
            )
        if any(cells) and cells not in (written, [_FENCE]):
            rows.append((where, {key: cell for key, cell in zip_longest(header, cells) if key}))


def _header(lines: list[str], needed_field: str, reading: Reading) -> tuple[int, str, list[str]]:
    """The line and separator that give the most columns that we know. Of equals, the first."""
    best, found = (False, -1, 0), (0, ",", list[str]())
    for number, line in islice(enumerate(lines), _LINES_TO_HEADER):
        for separator in _SEPARATORS:
            [cells] = csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True)
            fields = _fields(map(reading.heading_for, cells))
            if (worth := (needed_field in fields, len(fields), 0 if fields else len(cells))) > best:
                best, found = worth, (number, separator, [cell.strip() for cell in cells])
    return found


def _fields(headings: Iterable[str]) -> set[str]:
    return {column.field for heading in headings if (column := column_of(heading))}
