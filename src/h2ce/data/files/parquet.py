"""Parquet, such as Overture's."""

import re
from collections.abc import Iterator
from pathlib import Path

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.records import Row

_TEMPORAL_TYPE = re.compile(r"(timestamp|duration|date\d\d|time\d\d)\[")


def parquet_records(path: Path, limit: int | None) -> Iterator[Row]:
    """Stops after `limit`, since Overture's own files hold millions."""
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(path)
        # No field is a time, and Python cannot hold every one that Arrow can.
        wanted = [
            column.name
            for column in file.schema_arrow
            if column.name not in ("sources", "bbox")
            and not _TEMPORAL_TYPE.search(str(column.type))
        ]
        batches = file.iter_batches(columns=wanted)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield f"{path}, row {number}", record
            if number == limit:
                return
    except pyarrow.ArrowException as error:
        raise InvalidRequestError(f"{path} is not readable Parquet: {error}") from None
