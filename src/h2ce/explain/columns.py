"""What `h2ce inspect` shows of a file: each column's use, and the text of its first rows."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import LatLon
from h2ce.data.files.reading import Reading
from h2ce.data.files.records import Row
from h2ce.fields.cells import Notation
from h2ce.fields.columns import ADDRESS_PARTS, REQUEST_FIELDS, Column, flags_for, hinted_field
from h2ce.fields.place import PLACE_KINDS
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.request import EncodedRequest
from h2ce.terminal.tables import print_rows, printable

_SAMPLES, _SAMPLE_WIDTH = 3, 24
_PART_OF = dict.fromkeys(ADDRESS_PARTS, "address") | {"branch": "name", "point": "lat and lon"}


def print_columns(
    rows: Sequence[Row], reading: Reading, format: Format, near: LatLon | None
) -> None:
    """A row that would be refused is counted, so that one look shows every column's fault."""
    records, reader = [cells for _, cells in rows], reading.reader(["closed", *REQUEST_FIELDS])
    notation, used = Notation(lambda: records), dict[str, str]()
    places, faults = [], dict[str, list[str]]()
    for where, cells in rows:
        try:
            places.append(reader(cells, True, notation, used))
        except InvalidRequestError as error:
            fault = f"{where}: {getattr(error, 'with_flags', error)}"
            faults.setdefault(getattr(error, "heading", ""), []).append(fault)
    table = []
    for heading in {key: None for cells in records for key in cells}:
        values = (cell for cells in records if (cell := cells.get(heading)) not in (None, "", []))
        samples = [*dict.fromkeys(str(value)[:_SAMPLE_WIDTH] for value in islice(values, 20))]
        use = _use(heading, reader.column(heading), used, format) if samples else "not read: empty"
        row = {"Column": reading.columns.get(heading, heading), "Read as": use}
        row |= {"Read as": "refused, as below"} if heading in faults else {}
        table.append(row | {"Values": " | ".join(samples[:_SAMPLES])})
    print_rows(table, left=("Column", "Read as", "Values"), widest=None)
    print(printable(f"Rows read: {len(rows):,}. The first, in the '{format.name}' format:"))
    for place in islice(filter(None, places), _SAMPLES):
        print(printable(f"  {_text(place, format, near)}"))
    for each in faults.values():
        print(printable(f"Rows that would be refused: {len(each):,}. The first is {each[0]}"))


def _use(heading: str, column: Column | None, used: dict[str, str], format: Format) -> str:
    if field := _PART_OF.get(used.get(heading, ""), used.get(heading)):
        is_lost = field.split()[0] in PLACE_KINDS.keys() - format.keys
        return f"not read: the format has no {field}" if is_lost else field
    if column is None:
        if (hint := hinted_field(heading)) in format.keys - {*used.values()} and hint:
            return f"not read, unless {flags_for(heading, hint)}"
        return "not read: no such field"
    field = "lat" if column.field == "point" else column.field.rstrip("?")
    if field in ("closed", "attribute"):
        return "not read: it holds for no row"
    if rival := next((other for other in used if used[other] == field), None):
        return f"not read: `{rival}` gives the {field}"
    return f"not read: no value gives the {field}"


def _text(place: dict[str, Any], format: Format, near: LatLon | None) -> str:
    try:
        return Renderer(format)(EncodedRequest.from_arguments("", [place], near)).texts[0]
    except InvalidRequestError as error:
        return f"(refused: {str(error).removeprefix('candidate 0: ')})"
