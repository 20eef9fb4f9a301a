"""GeoJSON features and Overture's records, as flat rows."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.records import Row, blamed_on

_OVERTURE = "names", "addresses", "categories", "taxonomy", "basic_category"
_LISTS_OF_PLACES = "features", "places", "results", "elements", "businesses", "candidates", "data"
_TEMPORAL_TYPE = re.compile(r"(timestamp|duration|date\d\d|time\d\d)\[")
_WKB_POINT, _WKB_HAS_SRID = 1, 0x20000000


def flat_rows(where: str, record: dict[str, Any]) -> Iterator[Row]:
    """One row, or one for each place if the record is a wrapper around a list of them."""
    key = next((key for key in _LISTS_OF_PLACES if _holds_records(record.get(key))), None)
    for number, each in enumerate(record[key] if key else [record], 1):
        own_place = f"{where}, {key} item {number}" if key else where
        with blamed_on(own_place):
            try:
                row = dict(_flattened(_plain(each)))
            except (
                AttributeError,
                LookupError,
                TypeError,
                ArithmeticError,
                RecursionError,
                struct.error,
            ):
                raise InvalidRequestError("it is not laid out as GeoJSON or Overture is") from None
        yield own_place, row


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


def _holds_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _plain(record: dict[str, Any]) -> dict[str, Any]:
    if record.get("type") == "Feature":
        record = {key: record.get(key) for key in ("id", "geometry")} | (record["properties"] or {})
    geometry = record.get("geometry")
    if isinstance(geometry, bytes) or (isinstance(geometry, dict) and "type" in geometry):
        record = record | {"geometry": _point(geometry)}
    return _from_overture(record) if "names" in record and "name" not in record else record


def _point(geometry: bytes | dict[str, Any]) -> list[float] | None:
    """Longitude and latitude. A building or a park counts as the middle of its bounds."""
    if isinstance(geometry, bytes):
        order = "<" if geometry[0] else ">"
        [kind] = struct.unpack_from(f"{order}I", geometry, 1)
        if (kind & 0xFFFF) % 1000 != _WKB_POINT:
            raise InvalidRequestError("its WKB geometry is not a point")
        return list(struct.unpack_from(f"{order}2d", geometry, 9 if kind & _WKB_HAS_SRID else 5))
    points: list[Any]
    if "geometries" in geometry:
        points = list(filter(None, map(_point, geometry["geometries"])))
    else:
        points = [geometry["coordinates"]]
    while points and points[0] and isinstance(points[0][0], list):
        points = [point for part in points for point in part]
    axes = list(zip(*points, strict=False))[:2]
    return [(min(axis) + max(axis)) / 2 for axis in axes] or None


def _from_overture(record: dict[str, Any]) -> dict[str, Any]:
    # Overture has renamed these twice: `main` became `primary`, then `categories` `taxonomy`.
    group = record.get("categories") or record.get("taxonomy") or {}
    first = group.get("primary") or group.get("main") or record.get("basic_category")
    others = group.get("alternate") or group.get("alternates") or ()
    address = (record.get("addresses") or [{}])[0]
    kept = {key: value for key, value in record.items() if key not in (*_OVERTURE, "type")}
    return kept | {
        "name": (record["names"] or {}).get("primary"),
        "categories": list(filter(None, (first, *others))),
        "address": ", ".join(filter(None, (address.get("freeform"), address.get("locality")))),
    }


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
