"""A catalogue of places: CSV, JSON, JSON Lines, GeoJSON or Parquet."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.columns import REQUEST_FIELDS
from h2ce.data.files.geodata import flat_rows, parquet_records
from h2ce.data.files.places import PlaceReader
from h2ce.data.files.records import BadRecord, Row, scan_json
from h2ce.data.files.table import TABLE_SUFFIXES, read_table
from h2ce.terminal.progress import console
from h2ce.terminal.tables import printable

_JSON_SUFFIXES = ".json", ".jsonl", ".ndjson", ".geojson", ".geojsonl", ".geojsonseq"
_PARQUET_SUFFIXES = ".parquet", ".geoparquet"
_COLUMNS_SHOWN = 12


def read_catalogue(path: Path, limit: int | None = None) -> list[dict[str, Any]]:
    """Places as candidates, in the file's order. It says which columns it did not read."""
    one_too_many = limit and limit + 1
    rows = list(islice(_rows(path, one_too_many), one_too_many))
    if len(rows) == one_too_many:
        raise InvalidRequestError(f"{path} is past the limit of {limit:,} places")
    reader = PlaceReader(path, rows, ignored=REQUEST_FIELDS)
    if "name" not in reader.fields:
        raise InvalidRequestError(f"{path} has no place with a `name`")
    places = list(map(reader, rows))
    for (where, _), place in zip(rows, places, strict=True):
        if not place.keys() & {"name", "categories", "address", "lat"}:
            raise InvalidRequestError(f"{where} has no name, category, address or position")
        if not 0 <= place.get("rating", 0) <= 5:
            raise InvalidRequestError(f"{where}: a rating is from 0 to 5, not {place['rating']:g}")
        if place.get("review_count", 0) < 0:
            raise InvalidRequestError(f"{where}: the review count is below 0")
    if reader.unread:
        more = " and others" if len(reader.unread) > _COLUMNS_SHOWN else ""
        unread = ", ".join(reader.unread[:_COLUMNS_SHOWN])
        console.print(printable(f"{path}: columns not read: {unread}{more}"))
    return places


def _rows(path: Path, limit: int | None) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        yield from read_table(path, needed_field="name")
        return
    if suffix not in (*_JSON_SUFFIXES, *_PARQUET_SUFFIXES):
        raise InvalidRequestError(
            f"{path}: a catalogue must be .csv, .tsv, .json, .jsonl, .geojson or .parquet"
        )
    records = parquet_records(path, limit) if suffix in _PARQUET_SUFFIXES else scan_json(path)
    for where, record in records:
        if isinstance(record, BadRecord):
            raise InvalidRequestError(f"{where}: {record.cause}")
        yield from flat_rows(where, record)
