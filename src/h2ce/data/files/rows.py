"""Any file that we read, as records or as the rows of a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.parquet import parquet_records
from h2ce.data.files.reading import Reading, suffix_of
from h2ce.data.files.records import BadRecord, Row, Scanned, note, scan_json
from h2ce.data.files.table import TABLE_SUFFIXES, read_table
from h2ce.fields.columns import ADDRESS_PARTS, POSITION_FIELDS, Rank, column_of
from h2ce.fields.nesting import flattened

_PARQUET_SUFFIXES = ".parquet", ".geoparquet"
_JSON_SUFFIXES = ".json", ".jsonl", ".ndjson", ".jsonld", ".geojson", ".geojsonl", ".geojsonseq"
_OF_A_PLACE = {"name", "categories", "address", "rating", *ADDRESS_PARTS, *POSITION_FIELDS}
_WRAPPED = "places", "businesses", "candidates"
_RECORDS_JUDGED = 20


def scan_records(path: Path, reading: Reading, flattens: bool = False) -> Iterator[Scanned]:
    is_parquet = path.suffix.lower() in _PARQUET_SUFFIXES
    return parquet_records(path, flattens) if is_parquet else scan_json(path, reading)


def place_rows(path: Path, reading: Reading) -> Iterable[Row]:
    """A row for each place in a catalogue, or for each candidate in a file of requests."""
    if (suffix := suffix_of(path)) in (*TABLE_SUFFIXES, ".txt"):
        return read_table(path, "name", reading)
    if suffix not in (*_JSON_SUFFIXES, *_PARQUET_SUFFIXES):
        raise InvalidRequestError(
            f"{path}: a catalogue must be .csv, .tsv, .xlsx, .json, .jsonl, .geojson or .parquet"
        )
    return as_rows(path, scan_records(path, reading, flattens=True), reading, unwraps=True)


def as_rows(
    path: Path, records: Iterable[Scanned], reading: Reading, unwraps: bool = False
) -> Iterator[Row]:
    """Flat, and under the headings that the user chose."""
    headings: dict[str, Any] = {}
    for where, record in records:
        if isinstance(record, BadRecord):
            raise InvalidRequestError(f"{where}: {record.cause}")
        for own_place, row in _rows_in(where, record, reading, unwraps):
            headings |= row
            yield own_place, reading.renamed(row)
    reading.check_found(path, headings)


def _rows_in(where: str, record: dict[str, Any], reading: Reading, unwraps: bool) -> Iterator[Row]:
    """A record may only wrap its places, as GeoJSON and the replies of APIs do."""
    if (row := flattened(record)).get("type") == "Feature":
        del row["type"]  # It is GeoJSON's own, and no column.
    named = _lists_in(row) if unwraps else {}
    if not named or not (lists := _lists_of_places(row, named, reading.chosen_list)):
        yield where, row
        return
    key = reading.one_of(where, lists)
    if others := [other for other in named if other != key and "name" in named[other]]:
        note(where, f"the list `{key}` is read, and not: {', '.join(others)}")
    for number, each in enumerate(row[key], 1):
        if each and key.endswith(("hits", "docs", "points")):
            each.pop("score", None)  # It is the search engine's.
        yield from _rows_in(f"{where}, {key} item {number}", each or {}, reading, unwraps)


def _lists_in(row: dict[str, Any]) -> dict[str, set[str]]:
    """Each list of records, with the fields of a place that they have."""
    return {
        key: _fields_in(cell)
        for key, cell in row.items()
        if type(cell) is list and any(cell) and {*map(type, cell)} <= {dict, type(None)}
    }


def _lists_of_places(
    row: dict[str, Any], lists: dict[str, set[str]], chosen: str | None
) -> list[str]:
    """A list is known by what it holds. A place's `menu` or `features` are its own."""
    if chosen in lists:
        return [chosen]
    own, likely = _fields_in([row]), [key for key in lists if lists[key] > {"name"}]
    if own - {"name"}:
        inside = [key for key in likely if key == "results" or "name" not in own]
        return [key for key in lists if key in (*_WRAPPED, *inside)]
    return likely if likely or own else [key for key in lists if "name" in lists[key]] or [*lists]


def _fields_in(records: list[Any]) -> set[str]:
    headings = {key for each in records[:_RECORDS_JUDGED] for key in flattened(each or {})}
    columns = filter(None, map(column_of, headings))
    return {column.field for column in columns if column.rank < Rank.VAGUE} & _OF_A_PLACE
