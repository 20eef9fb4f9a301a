"""Points on the Earth and the distances between them."""

import math

from h2ce.errors import InvalidRequestError

MEAN_EARTH_RADIUS_KM = 6371.0

LatLon = tuple[float, float]


def checked_point(lat: float, lon: float) -> LatLon:
    for name, degrees, bound in (("lat", lat, 90), ("lon", lon, 180)):
        if not -bound <= degrees <= bound:
            raise InvalidRequestError(f"`{name}` must be from -{bound} to {bound}, not {degrees}")
    return lat, lon


def haversine_km(a: LatLon, b: LatLon) -> float:
    lat_a, lat_b = math.radians(a[0]), math.radians(b[0])
    north_south = math.sin((lat_b - lat_a) / 2) ** 2
    east_west = math.cos(lat_a) * math.cos(lat_b) * math.sin(math.radians(b[1] - a[1]) / 2) ** 2
    return 2 * MEAN_EARTH_RADIUS_KM * math.asin(min(1.0, math.sqrt(north_south + east_west)))
