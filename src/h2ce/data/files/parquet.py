"""Parquet, such as Overture's."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.records import Row

_TIME = re.compile(r"(timestamp|duration|date\d\d|time\d\d)\[")


def parquet_records(path: Path, flattens: bool) -> Iterator[Row]:
    """In batches, since Overture's own files hold millions. Arrow flattens faster than we do."""
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(path)
        # Python cannot hold every time that Arrow can, so a column of them is read as text, as it
        # is from any other file, and one with times inside it is left out.
        times = {each.name for each in file.schema_arrow if _TIME.match(str(each.type))}
        wanted = [
            column.name
            for column in file.schema_arrow
            if column.name not in ("sources", "bbox")
            and (column.name in times or not _TIME.search(str(column.type)))
        ]
        flattens &= "coordinates:" not in str(file.schema_arrow)  # A GeoJSON shape stays whole.
        batches = (pyarrow.table(each) for each in file.iter_batches(2048, columns=wanted))
        tables = (each.flatten().flatten() if flattens else each for each in batches)
        records = (record for table in tables for record in _times_as_text(table, times))
        for number, record in enumerate(records, 1):
            yield f"{path}, row {number}", record
    except pyarrow.ArrowException as error:
        raise InvalidRequestError(f"{path} is not readable Parquet: {error}") from None


def _times_as_text(batch: Any, times: Collection[str]) -> list[dict[str, Any]]:
    for name in times:
        column = batch[name]
        if getattr(column.type, "tz", None):  # In UTC, which needs no table of time zones.
            column = column.cast(f"timestamp[{column.type.unit}]")
        batch = batch.set_column(batch.schema.names.index(name), name, column.cast("string"))
    records: list[dict[str, Any]] = batch.to_pylist()
    return records
