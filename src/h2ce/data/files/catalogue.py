"""A catalogue of places: CSV, JSON, JSON Lines, GeoJSON or Parquet."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.places import PlaceReader
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import Row, note
from h2ce.data.files.replies import flat_rows
from h2ce.data.files.rows import PARQUET_SUFFIXES, as_rows, scan_records
from h2ce.data.files.table import TABLE_SUFFIXES, read_table
from h2ce.fields.columns import REQUEST_FIELDS, flags_for, likely_heading
from h2ce.terminal.tables import printable

_JSON_SUFFIXES = ".json", ".jsonl", ".ndjson", ".geojson", ".geojsonl", ".geojsonseq"
_COLUMNS_SHOWN = 12


def read_catalogue(
    path: Path, limit: int | None = None, reading: Reading = AS_IT_IS
) -> list[dict[str, Any]]:
    """Places as candidates, in the file's order. It says which columns it did not read."""
    one_too_many = limit and limit + 1
    rows = list(islice(_rows(path, one_too_many, reading), one_too_many))
    if len(rows) == one_too_many:
        raise InvalidRequestError(f"{path} is past the limit of {limit:,} places")
    if not rows:
        raise InvalidRequestError(f"{path} holds no place")
    reader = PlaceReader(path, rows, reading, ignored_fields=REQUEST_FIELDS)
    if "name" not in reader.fields:
        likely = likely_heading("name", reader.unread) or "HEADING"
        shown = printable(", ".join(reader.unread))[:200]
        raise InvalidRequestError(
            f"{path} has no place with a `name`, only {shown!r}; pass {flags_for(likely, ['name'])}"
        )
    places = list(map(reader, rows))
    for (where, _), place in zip(rows, places, strict=True):
        _check(where, place)
    reader.note_unplaced()
    if unread := reader.unread:
        more = " and others" if len(unread) > _COLUMNS_SHOWN else ""
        note(path, f"columns not read: {', '.join(unread[:_COLUMNS_SHOWN])}{more}")
    return places


def _check(where: str, place: dict[str, Any]) -> None:
    if not place.keys() & {"name", "categories", "address", "lat"}:
        raise InvalidRequestError(f"{where} has no name, category, address or position")
    if not 0 <= place.get("rating", 0) <= 5:
        raise InvalidRequestError(
            f"{where}: a rating is from 0 to 5, not {place['rating']:g}; for one out of 10, pass "
            "--column rating_out_of_10=HEADING"
        )
    if place.get("review_count", 0) < 0:
        raise InvalidRequestError(f"{where}: the review count is below 0")


def _rows(path: Path, limit: int | None, reading: Reading) -> Iterable[Row]:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return read_table(path, "name", reading)
    if suffix not in (*_JSON_SUFFIXES, *PARQUET_SUFFIXES):
        raise InvalidRequestError(
            f"{path}: a catalogue must be .csv, .tsv, .json, .jsonl, .geojson or .parquet"
        )
    return as_rows(path, scan_records(path, reading, limit), reading, flat_rows)
