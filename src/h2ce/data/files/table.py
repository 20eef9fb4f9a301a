"""CSV, with any of the usual separators, and with any title lines above its header."""

import csv
import io
from itertools import islice, zip_longest
from pathlib import Path

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.columns import column_of
from h2ce.data.files.records import Row, read_text

TABLE_SUFFIXES = ".csv", ".tsv", ".txt"
_SEPARATORS = ",;\t|"
_LINES_TO_HEADER = 30
_FENCE = "```"  # It comes along when a table is copied out of a chat or a README.


def read_table(path: Path, needed_field: str) -> list[Row]:
    lines = list(io.StringIO(read_text(path)))
    start, separator, header = _header(path, lines, needed_field)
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
        if any(cells) and cells not in (header, [_FENCE]):
            rows.append((where, {key: cell for key, cell in zip_longest(header, cells) if key}))


def _header(path: Path, lines: list[str], needed_field: str) -> tuple[int, str, list[str]]:
    """The line and separator that give the most columns that we know. Of equals, the first."""
    best, found = 0, None
    for number, line in islice(enumerate(lines), _LINES_TO_HEADER):
        for separator in _SEPARATORS:
            [cells] = csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True)
            fields = {column.field for cell in cells if (column := column_of(cell))}
            if needed_field in fields and len(fields) > best:
                best, found = len(fields), (number, separator, [cell.strip() for cell in cells])
    if found is None:
        raise InvalidRequestError(
            f"{path} has no header with a `{needed_field}` column in its first "
            f"{_LINES_TO_HEADER} lines"
        )
    return found
