"""Where a place is, however its record says so. Every interface reads positions through this."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import split_position
from h2ce.fields.cells import Notation, is_blank, looks_numeric, number_in
from h2ce.fields.columns import (
    KM_IN,
    LONGEST_HEADING,
    POINT_FIELDS,
    POSITION_FIELDS,
    AmbiguousError,
    Column,
    column_of,
    key_of,
    merit,
)
from h2ce.fields.points import is_geometry, point_in

Cell = tuple[str, Column, Any]
"""A value after its heading, and what that heading means."""

DISTANCE_READINGS = "distance_km", "distance_m", "distance_mi"
_MAY_LOCATE = re.compile("(?i)lat|lon|lng|loc|geo|dist|coord|point|pos|cent|gps|wkt|entf|afst")
_DEEPEST, _MOST_KEYS = 4, 64
_SAME = 1e-4  # About 10 m, in degrees.
_CONTAINERS = re.compile(r"^((_?source|fields|meta|payload|document|attributes|address)\.)+")
_OF_THE_USER = re.compile(
    "(?i)^((near|around_?lat_?lng|user|origin)$|(user|current|device|my|search)[ _]?)"
)
_MAYBE_LAT, _MAYBE_POINT, _MAYBE_DISTANCE = "lat?", "point?", "distance_km?"
_HINTS = {
    _MAYBE_LAT: re.compile(r"(^|_)lat(itude)?$"),
    _MAYBE_POINT: re.compile(r"(^|_)(locations?|coord(inate)?s|geo(metry|loc)?|point)(_2d)?$"),
    _MAYBE_DISTANCE: re.compile(
        rf"dist(ance)?_(in_)?({'|'.join(KM_IN)})$|geo_distance$|^distance_(value|text)$"
    ),
}
_READINGS = {_MAYBE_LAT: ["lat"], _MAYBE_POINT: ["location"], _MAYBE_DISTANCE: DISTANCE_READINGS}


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
            if knows_origin or column.field in ("distance_km", _MAYBE_DISTANCE):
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


def origin_in(request: Mapping[str, Any], query: str) -> dict[str, float] | None:
    """The user's position, where a request has it neither as `position` nor in its query."""
    keys = (key for key in request if _OF_THE_USER.match(key) or _MAY_LOCATE.search(key))
    cells = [
        (heading, column, cell)
        for key in islice(keys, _MOST_KEYS)
        for heading, column, cell in position_cells(_as_a_place_has_it(key, request[key]))
        if column.field not in ("distance_km", _MAYBE_DISTANCE)
    ]
    if not cells or split_position(query)[1]:
        return None
    try:
        return position_in(cells, knows_origin=True) or None
    except InvalidRequestError:
        raise InvalidRequestError(
            'the user\'s position is in doubt; give it as "position": {"lat": ..., "lon": ...}'
        ) from None


def _as_a_place_has_it(key: str, value: object) -> dict[str, object]:
    is_an_id = key.lower() in ("user", "origin") and not isinstance(value, dict)
    return {} if is_an_id else {_OF_THE_USER.sub("", key) or "location": value}


@lru_cache(maxsize=4096)
def _meaning(key: str) -> Column | None:
    """The likes of `pickup_lat` and `walking_distance_m` are only in doubt."""
    if column := column_of(key) or column_of(_CONTAINERS.sub("", key)):
        return column if column.is_sure and column.field in POSITION_FIELDS else None
    name = key_of(key)
    return next((Column(field, False) for field, hint in _HINTS.items() if hint.search(name)), None)


def _read(heading: str, column: Column, cell: Any, notation: Notation) -> dict[str, float]:
    if column.field in _READINGS:
        if (
            point_in(heading, "point", cell)
            if column.field == _MAYBE_POINT
            else looks_numeric(cell)
        ):
            raise AmbiguousError(
                heading, "may or may not say where the place is", _READINGS[column.field]
            )
        return {}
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
