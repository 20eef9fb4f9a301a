"""A point or a shape, as GeoJSON, WKT, WKB or two plain numbers."""

import math
import re
import struct
from collections.abc import Sequence
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import LatLon
from h2ce.fields.columns import AmbiguousError, key_of

_DEGREES = r"[-+]?\d{1,9}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?"
_PAIR = re.compile(rf"([(\[]?) ?({_DEGREES}) ?([,; ]) ?({_DEGREES})(?:, ?{_DEGREES})? ?[)\]]?")
_WKT = re.compile(r"(srid=4326;)?(multi)?(point|linestring|polygon) ?z? ?\(")
_WKT_POINT = re.compile(rf"[(,] ?({_DEGREES}) ({_DEGREES})")
_GEOHASH = re.compile(r"(?=.*\d)(?=.*[b-z])[0-9b-hjkmnp-z]{5,12}")
_HEX_WKB = re.compile(r"0[01][0-9a-f]{40}([0-9a-f]{8})?")
_OTHER_NOTATION = re.compile(r"\{|\d ?°")
_WKB_POINT, _WKB_HAS_SRID = 1, 0x20000000


def is_geometry(value: dict[str, Any]) -> bool:
    return isinstance(value.get("type"), str) and ("coordinates" in value or "geometries" in value)


def point_in(heading: str, field: str, cell: Any) -> LatLon | None:
    """`field` may give the order. Where it is only `point`, a street or a rank is no fault."""
    try:
        if isinstance(cell, dict | bytes):
            return _middle(_corners(cell) if isinstance(cell, dict) else [_from_wkb(cell)])
        text = " ".join(cell.lower().split()) if isinstance(cell, str) else ""
        if _HEX_WKB.fullmatch(text):
            return _middle([_from_wkb(bytes.fromhex(text))])
        if _WKT.match(text):
            return _middle([(float(x), float(y)) for x, y in _WKT_POINT.findall(text)])
        if pair := _PAIR.fullmatch(text):
            numbers = float(pair[2]), float(pair[4])
            # "48.1, 11.5" is how maps, Elasticsearch and Solr write it. Lists have no such custom.
            is_customary = pair[1] != "[" and pair[3] == "," and "geom" not in key_of(heading)
            return _in_order(
                heading, "lat_lon" if is_customary and field == "point" else field, numbers
            )
        if isinstance(cell, list) and len(cell) in (2, 3) and not any(map(_is_words, cell)):
            is_geojson = key_of(heading) == "geometry"
            return _in_order(heading, "lon_lat" if is_geojson else field, [*map(float, cell)])
    except InvalidRequestError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError, struct.error):
        pass
    else:
        if _GEOHASH.fullmatch(text) and text == cell:
            raise InvalidRequestError(f"`{heading}` seems to be a geohash; give `lat` and `lon`")
        if field == "point" and not (_OTHER_NOTATION.search(text) or _holds_several(cell)):
            return None
    raise InvalidRequestError(
        f"`{heading}`: {str(cell)[:40]!r} is not one point, in a notation that we read"
    )


def _holds_several(cell: object) -> bool:
    items = cell if isinstance(cell, list) else ()
    return any(isinstance(each, dict | list) or _PAIR.fullmatch(str(each)) for each in items)


def _is_words(item: object) -> bool:
    return isinstance(item, str) and not re.fullmatch(_DEGREES, item.strip())


def _in_order(heading: str, field: str, numbers: Sequence[float]) -> LatLon:
    if field == "point":
        doubt = "does not say whether its latitude comes first"
        raise AmbiguousError(heading, doubt, ("lat_lon", "lon_lat"))
    return (numbers[0], numbers[1]) if field == "lat_lon" else (numbers[1], numbers[0])


def _corners(geometry: dict[str, Any]) -> list[Any]:
    if "geometries" in geometry:
        return [corner for part in geometry["geometries"] for corner in _corners(part)]
    corners = [geometry["coordinates"]] if geometry["coordinates"] else []
    while corners and isinstance(corners[0][0], list):
        corners = [corner for part in corners for corner in part]
    return corners


def _from_wkb(data: bytes) -> Sequence[float]:
    order = "<" if data[0] else ">"
    [kind] = struct.unpack_from(f"{order}I", data, 1)
    if (kind & 0xFFFF) % 1000 != _WKB_POINT:
        raise InvalidRequestError("its WKB geometry is not a point")
    return struct.unpack_from(f"{order}2d", data, 9 if kind & _WKB_HAS_SRID else 5)


def _middle(corners: Sequence[Sequence[float]]) -> LatLon | None:
    """Of a shape's bounds, which for one across the date line are those that span it."""
    if not corners or math.isnan(corners[0][0]):  # WKB writes an empty point as NaN.
        return None
    lons, lats = ([float(corner[axis]) for corner in corners] for axis in (0, 1))
    lon, eastward = (min(lons) + max(lons)) / 2, [each % 360 for each in lons]
    if max(eastward) - min(eastward) < 180 < max(lons) - min(lons):
        lon = ((min(eastward) + max(eastward)) / 2 + 180) % 360 - 180
    return (min(lats) + max(lats)) / 2, lon
