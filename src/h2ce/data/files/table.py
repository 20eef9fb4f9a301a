"""CSV with any of the usual separators, or a workbook. Title lines may lie above the header."""

import csv
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import Reading, suffix_of
from h2ce.data.files.records import Row, note
from h2ce.fields.columns import column_of
from h2ce.terminal.tables import printable

_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
TABLE_SUFFIXES = ".csv", ".tsv", *_WORKBOOK_SUFFIXES
_LINES_TO_HEADER = 30
_FENCE = "```"  # It comes along when a table is copied out of a chat or a README.

Lines = Iterator[tuple[str, list[Any]]]
"""Each line's cells after its place in the file, from the header on."""
Worth = Callable[[Iterable[Any]], tuple[bool, int, int]]


def read_table(path: Path, needed_field: str, reading: Reading) -> Iterator[Row]:
    """The header is the line that gives the most columns that we know. An empty cell is None."""

    def worth(cells: Iterable[Any]) -> tuple[bool, int, int]:
        headings = [reading.heading_for(str(cell).strip()) for cell in cells if cell]
        fields = {column.field for heading in headings if (column := column_of(heading))}
        return needed_field in fields, len(fields), 0 if fields else len(headings)

    read = _sheet_lines if suffix_of(path) in _WORKBOOK_SUFFIXES else _csv_lines
    written = list(map(str, next(lines := read(path, worth, reading), ("", []))[1]))
    reading.check_found(path, written)
    header = list(map(reading.heading_for, written))
    if repeated := [heading for heading in header if heading and header.count(heading) > 1]:
        raise InvalidRequestError(printable(f"{path} has two columns called `{repeated[0]}`"))
    for where, cells in lines:
        if any(cells[len(header) :]):
            raise InvalidRequestError(
                f"{where} has {len(cells)} cells and the header {len(header)}; a value that holds "
                "the separator needs quotation marks around it"
            )
        if any(cells) and cells not in (written, [_FENCE]):
            pairs = zip_longest(header, cells)
            yield where, {key: None if cell == "" else cell for key, cell in pairs if key}


def _csv_lines(path: Path, worth: Worth, reading: Reading) -> Lines:
    rest = (line.replace("\N{NO-BREAK SPACE}", " ") for line in reading.lines_of(path))
    top = list(islice(rest, _LINES_TO_HEADER))
    worths = {
        (number, separator): worth(cells)
        for number, line in enumerate(top)
        for separator in ",;\t|"
        for cells in csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True)
    }
    start, separator = max(worths, key=worths.__getitem__, default=(0, ","))
    # Strict about quotes, since one left open would swallow the rows after it.
    lines = chain(top[start:], rest)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number, name = start + 1, str(path)
    try:
        for cells in reader:
            yield f"{name}, line {number}", [cell.strip() for cell in cells]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequestError(f"{path}, line {number}: a quotation mark is astray") from error


def _sheet_lines(path: Path, worth: Worth, reading: Reading) -> Lines:
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    try:
        with load_workbook(path) as book:
            sheet = partial(book.get_sheet_by_name, load_merged_cells=suffix_of(path) != ".ods")
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = {name: _unmerged(sheet(name)) for name in names}
    except CalamineError as error:
        raise InvalidRequestError(printable(f"{path} is no readable workbook: {error}")) from None
    worths = {n: [*map(worth, rows[:_LINES_TO_HEADER])] for n, rows in sheets.items() if rows}
    if worths:
        name = reading.one_of(path, [n for n in worths if max(worths[n])[0]] or worths)
        if len(worths) > 1 and not reading.chosen_list:
            others = ", ".join(other for other in worths if other != name)
            note(path, f"the sheet `{name}` is read, and not: {others}")
        start = worths[name].index(max(worths[name]))
        for number, row in enumerate(sheets[name][start:], start + 1):
            yield f"{path}, row {number}", list(map(_cell, row))


def _unmerged(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down a column holds for each of its rows."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell(value: object) -> object:
    """A workbook holds every number as a float, ids and house numbers too."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value).replace("\xa0", " ").strip()
