"""JSON and Parquet, as records or as the rows of a table."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.parquet import parquet_records
from h2ce.data.files.reading import Reading
from h2ce.data.files.records import BadRecord, Row, Scanned, scan_json
from h2ce.fields.position import flattened

PARQUET_SUFFIXES = ".parquet", ".geoparquet"


def scan_records(path: Path, reading: Reading, limit: int | None = None) -> Iterator[Scanned]:
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    return parquet_records(path, limit) if is_parquet else scan_json(path, reading)


def one_row(where: str, record: dict[str, Any]) -> Iterable[Row]:
    return [(where, dict(flattened(record)))]


def as_rows(
    path: Path,
    records: Iterable[Scanned],
    reading: Reading,
    rows_in: Callable[[str, dict[str, Any]], Iterable[Row]],
) -> Iterator[Row]:
    """Flat, and under the headings that the user chose."""
    headings: dict[str, Any] = {}
    for where, record in records:
        if isinstance(record, BadRecord):
            raise InvalidRequestError(f"{where}: {record.cause}")
        for own_place, row in rows_in(where, record):
            headings |= row
            yield own_place, reading.renamed(row)
    reading.check_found(path, headings)
