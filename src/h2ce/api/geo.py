"""Points on the Earth and the distances between them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from h2ce.api.errors import InvalidRequestError

MEAN_EARTH_RADIUS_KM = 6371.0
POSITION_MARK = "; Position:"
_NEAR_KM = 50

LatLon = tuple[float, float]

_DEGREES = r"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
_WRITTEN_POSITION = re.compile(rf"[(\[]?\s*{_DEGREES}\s*,\s*{_DEGREES}\s*(?:[)\]]\s*)?(?:;|$)")
_MARK_AS_TYPED = re.compile(rf"(?i); ?position ?: ?(?=[(\[]?{_DEGREES} ?,)")


def split_position(query: str) -> tuple[str, str | None]:
    """The query before the position mark, and what is written after it."""
    words, mark, written = query.partition(POSITION_MARK)
    if not mark and (typed := _MARK_AS_TYPED.search(query)):
        return query[: typed.start()], query[typed.end() :]
    return words, written.strip() if mark else None


@dataclass(frozen=True)
class Origin:
    """Where the user is. An explicit position wins over one written in the query."""

    explicit: LatLon | None
    written: str | None

    @property
    def is_given(self) -> bool:
        return self.explicit is not None or bool(self.written)

    def distance_km(self, lat: float | None, lon: float | None) -> float | None:
        if lat is None or lon is None or (point := self._point) is None:
            return None
        return haversine_km(point, (lat, lon))

    def bearing(self, lat: float | None, lon: float | None) -> float | None:
        """Of the great circle to a place, in degrees clockwise from north."""
        if lat is None or lon is None or self._point is None:
            return None
        here, there, east = map(math.radians, (self._point[0], lat, lon - self._point[1]))
        north = math.cos(here) * math.sin(there) - math.sin(here) * math.cos(there) * math.cos(east)
        return math.degrees(math.atan2(math.sin(east) * math.cos(there), north)) % 360

    @cached_property
    def _point(self) -> LatLon | None:
        """Read on demand, so that what follows the mark is an error only if a distance needs it."""
        if self.explicit is not None or not self.written:
            return self.explicit
        try:
            if found := _WRITTEN_POSITION.match(self.written):
                return checked_point(float(found[1]), float(found[2]))
            raise InvalidRequestError(f"write it as '{POSITION_MARK} 48.137, 11.576'")
        except InvalidRequestError as error:
            raise InvalidRequestError(f"its distance needs the query's position: {error}") from None


def checked_point(lat: float, lon: float) -> LatLon:
    for name, degrees, bound in (("lat", lat, 90), ("lon", lon, 180)):
        if not -bound <= degrees <= bound:
            raise InvalidRequestError(f"`{name}` must be from -{bound} to {bound}, not {degrees}")
    return lat, lon


def check_order(pair: LatLon, places: Iterable[LatLon]) -> None:
    """GeoJSON puts the longitude first. Read our way, such a pair is far from every place."""
    (lat, lon), votes = pair, 0
    for place in places if abs(lon) <= 90 else ():
        if (km := haversine_km(pair, place)) < _NEAR_KM:
            return
        votes += 1 if 10 * haversine_km((lon, lat), place) < km else -1
    if votes > 0:
        raise InvalidRequestError(
            f"position: the candidates lie around latitude {lon:g} and longitude {lat:g}, so it "
            "seems to be the wrong way round; give the latitude first, or name `lat` and `lon`"
        )


def haversine_km(a: LatLon, b: LatLon) -> float:
    lat_a, lat_b = math.radians(a[0]), math.radians(b[0])
    north_south = math.sin((lat_b - lat_a) / 2) ** 2
    east_west = math.cos(lat_a) * math.cos(lat_b) * math.sin(math.radians(b[1] - a[1]) / 2) ** 2
    return 2 * MEAN_EARTH_RADIUS_KM * math.asin(min(1.0, math.sqrt(north_south + east_west)))
