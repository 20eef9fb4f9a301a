"""Where the user is, in any of the ways that a place may say where it is."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import split_position
from h2ce.fields.place import PlaceReader

_OF_THE_USER = re.compile(
    "(?i)^((near|around_?lat_?lng|user|origin)$|(user|current|device|my|search)[ _]?)"
)
_read_coordinates = PlaceReader(["lat", "lon"])


class NamedPoint(NamedTuple):
    """One that was not a bare pair, so that its order is beyond doubt."""

    lat: float
    lon: float


def point_of(record: dict[str, Any]) -> NamedPoint | None:
    found = _read_coordinates(record)
    return NamedPoint(found["lat"], found["lon"]) if found else None


def origin_in(request: Mapping[str, Any], query: str) -> NamedPoint | None:
    """The user's position, where a request has it neither as `position` nor in its query."""
    as_a_place = {
        f"pin.{_OF_THE_USER.sub('', key) or 'location'}" if _OF_THE_USER.match(key) else key: value
        for key, value in request.items()
        if isinstance(value, dict) or key.lower() not in ("user", "origin")  # Those are ids.
    }
    try:
        return None if split_position(query)[1] else point_of(as_a_place)
    except InvalidRequestError:
        raise InvalidRequestError(
            'the user\'s position is in doubt; give it as "position": {"lat": ..., "lon": ...}'
        ) from None
