"""Where a place is, however its record says so. Every interface reads positions through this."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.cells import Notation, is_blank, looks_numeric, number_in
from h2ce.fields.columns import (
    KM_IN,
    LONGEST_HEADING,
    POINT_FIELDS,
    POSITION_FIELDS,
    AmbiguousError,
    Column,
    column_of,
    hinted_field,
    merit,
    words_in,
)
from h2ce.fields.points import is_geometry, point_in

Cell = tuple[str, Column, Any]
"""A value after its heading, and what that heading means."""

DISTANCE_READINGS = "distance_km", "distance_m", "distance_mi"
_MAY_LOCATE = re.compile("(?i)lat|lon|lng|loc|geo|dist|coord|point|pos|cent|gps|wkt|entf|afst")
_DEEPEST, _MOST_KEYS = 4, 64
_SAME = 1e-4  # About 10 m, in degrees.
_DOUBTFUL = Column("", False)


def flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined by dots. A GeoJSON geometry stays whole."""
    for key, value in record.items():
        if isinstance(value, list) and len(value) == 1 and _MAY_LOCATE.search(str(key)):
            [value] = value
        if isinstance(value, dict) and not is_geometry(value) and prefix.count(".") < _DEEPEST:
            yield from flattened(value, f"{prefix[:LONGEST_HEADING]}{key}.")
        else:
            yield f"{prefix}{key}", value


def position_cells(document: Mapping[str, Any], taken: Collection[str] = ()) -> list[Cell]:
    """Best first. `taken` has the keys that mean something else to the model."""
    named = (
        (key, value)
        for key, value in flattened(document)
        if len(key) <= LONGEST_HEADING and _MAY_LOCATE.search(key) and key not in taken
    )
    if len(found := list(islice(named, _MOST_KEYS + 1))) > _MOST_KEYS:
        raise InvalidRequestError(f"it has over {_MOST_KEYS} keys that may hold its position")
    cells = [(key, column, value) for key, value in found if (column := _meaning(key))]
    return sorted(cells, key=lambda cell: merit(cell[0]), reverse=True)


def position_in(
    cells: Iterable[Cell], knows_origin: bool, notation: Notation | None = None
) -> dict[str, float]:
    """Any of `lat`, `lon` and `distance_km`. A cell in doubt is refused only where it matters."""
    found: dict[str, float] = {}
    sources: dict[str, str] = {}
    doubts: list[InvalidRequestError] = []
    for heading, column, cell in cells:
        first = sources.get("lat" if column.field in POINT_FIELDS else column.field)
        if is_blank(cell) or (first and merit(first) > merit(heading)):
            continue
        try:
            values = _read(heading, column, cell, notation or Notation())
        except InvalidRequestError as doubt:
            if column.field == "distance_km" and not isinstance(doubt, AmbiguousError):
                raise
            if knows_origin or "distance_km" in (column.field, hinted_field(heading)):
                doubts.append(doubt)
            continue
        for field, value in values.items():
            if not math.isclose(found.setdefault(field, value), value, abs_tol=_SAME):
                conflict = f"gives another {field} than `{sources[field]}`"
                raise AmbiguousError(heading, conflict, [column.field])
            sources.setdefault(field, heading)
    is_located = "distance_km" in found or (knows_origin and {"lat", "lon"} <= found.keys())
    if doubts and not is_located:
        raise doubts[0]
    return found


@lru_cache(maxsize=4096)
def _meaning(key: str) -> Column | None:
    """`_DOUBTFUL` for the likes of `pickup_lat` and `walking_distance_m`."""
    if column := column_of(key):
        return column if column.is_sure and column.field in POSITION_FIELDS else None
    *_, before, last = ["", "", *words_in(key)]
    is_distance = last in KM_IN and hinted_field(before) == "distance_km"
    return _DOUBTFUL if is_distance or hinted_field(last) == "lat" else None


def _read(heading: str, column: Column, cell: Any, notation: Notation) -> dict[str, float]:
    if column is _DOUBTFUL:
        if not looks_numeric(cell):
            return {}
        readings = ["lat"] if hinted_field(heading) == "lat" else DISTANCE_READINGS
        raise AmbiguousError(heading, "may or may not say where the place is", readings)
    if column.field in POINT_FIELDS:
        return dict(zip(("lat", "lon"), point_in(heading, column.field, cell) or (), strict=False))
    if column.factor is None and not isinstance(cell, str) | looks_numeric(cell):
        return {}
    if column.factor is None and not re.search(r"[^\W\d_]\W*$", str(cell)):
        raise AmbiguousError(heading, "has no unit", DISTANCE_READINGS)
    try:
        return {column.field: number_in(cell, column, notation)}
    except InvalidRequestError as error:
        raise InvalidRequestError(f"`{heading}`: {error}") from None
