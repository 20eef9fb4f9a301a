"""A point or a shape, as GeoJSON, WKT, WKB or two plain numbers."""

import re
import struct
from contextlib import suppress
from typing import Any

import numpy as np

from h2ce.api.geo import LatLon
from h2ce.fields.cells import is_blank, shown
from h2ce.fields.columns import ColumnError

_DEGREES = r"[-+]?\d{1,9}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?"
_PAIR = re.compile(rf"([(\[]?) ?({_DEGREES}) ?([,; ]) ?({_DEGREES})(?:, ?{_DEGREES})? ?[)\]]?")
_WKT = re.compile(
    r"(srid=4326;)?(multi|geometry)?(point|linestring|polygon|collection)[ zm]*(\(.*|empty)"
)
_HEX_WKB = re.compile(r"(?:\\x)?(0[01](?:[0-9a-f]{2}){8,})")
_GEOHASH = re.compile(r"(?=.*\d)(?=.*[b-z])[0-9b-hjkmnp-z]{5,12}")
_OTHER_NOTATION = re.compile(r"\{|\d ?°|^srid=")
# GEOS reads shapes inside shapes by recursion, so nesting without bound would end the process.
_MOST_COLLECTIONS, _LONGEST_WKB = 100, 64 * 1024
_PLAIN_WKB_POINT = b"\1\1\0\0\0"
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError


def is_geometry(value: dict[str, Any]) -> bool:
    return isinstance(value.get("type"), str) and ("coordinates" in value or "geometries" in value)


def point_in(heading: str, field: str, cell: Any) -> LatLon | None:
    """`field` may give the order. Where it is only `point`, a street or a rank is no fault."""
    text = " ".join(cell.lower().split()) if isinstance(cell, str) else ""
    if isinstance(cell, (dict, bytes)) or _WKT.fullmatch(text) or _HEX_WKB.fullmatch(text):
        with suppress(*_MALFORMED):
            return _middle(_corners(text or cell))
    elif pair := _PAIR.fullmatch(text):
        # "48.1, 11.5" is how maps, Elasticsearch and Solr write it. Lists have no such custom.
        is_customary = pair[1] != "[" and pair[3] == "," and "geom" not in heading.lower()
        order = "lat_lon" if is_customary and field == "point" else field
        return _in_order(heading, order, float(pair[2]), float(pair[4]))
    elif isinstance(cell, list) and len(cell) in (2, 3) and all(map(_is_degrees, cell)):
        order = "lon_lat" if heading.lower() in ("geometry", "geometry.coordinates") else field
        return _in_order(heading, order, float(str(cell[0])), float(str(cell[1])))
    elif len(text) <= 12 and _GEOHASH.fullmatch(text) and text == cell:
        raise ColumnError(heading, " seems to be a geohash; give `lat` and `lon`")
    elif field == "point" and not (_OTHER_NOTATION.search(text) or _holds_several(cell)):
        return None
    raise ColumnError(heading, f": {shown(cell)} is not one point, in a notation that we read")


def _is_degrees(item: object) -> bool:
    return isinstance(item, int | float | str) and bool(re.fullmatch(_DEGREES, str(item).strip()))


def _holds_several(cell: object) -> bool:
    items = cell if isinstance(cell, list) else ()
    return any(isinstance(each, dict | list) or _PAIR.fullmatch(str(each)) for each in items)


def _in_order(heading: str, field: str, *numbers: float) -> LatLon:
    if field == "point":
        doubt = " does not say whether its latitude comes first"
        raise ColumnError(heading, doubt, "pair")
    return (numbers[0], numbers[1]) if field == "lat_lon" else (numbers[1], numbers[0])


def _corners(cell: str | bytes | dict[str, Any]) -> list[Any]:
    """Each as longitude and latitude."""
    if isinstance(cell, dict) and cell["type"] == "Point":
        return [cell["coordinates"]] if cell["coordinates"] else []
    if isinstance(cell, bytes) and len(cell) == 21 and cell.startswith(_PLAIN_WKB_POINT):
        return [struct.unpack("<2d", cell[5:])]  # Overture has millions, and this is quicker.
    import shapely  # Few requests hold a shape, and a client should start quickly.

    if isinstance(cell, str) and (hexadecimal := _HEX_WKB.fullmatch(cell)):
        cell = bytes.fromhex(hexadecimal[1])
    with np.errstate(all="ignore"), suppress(shapely.errors.ShapelyError):
        if isinstance(cell, dict):
            shape = shapely.geometry.shape(cell)
        elif isinstance(cell, bytes):
            shape = shapely.from_wkb(cell) if len(cell) <= _LONGEST_WKB else None
        else:
            is_shallow = cell.count("collection") <= _MOST_COLLECTIONS
            wkt = cell.removeprefix("srid=4326;") if is_shallow else None
            shape = shapely.from_wkt(wkt, on_invalid="fix")
        if shape is not None:
            return list(shapely.get_coordinates(shape).tolist())
    raise ValueError


def _middle(corners: list[Any]) -> LatLon | None:
    """Of a shape's bounds, which for one across the date line are those that span it."""
    if not corners or any(is_blank(corner[0]) or is_blank(corner[1]) for corner in corners):
        return None  # PostGIS writes an empty point as NaN.
    if len(corners) == 1:
        return float(corners[0][1]), float(corners[0][0])
    lons, lats = ([float(corner[axis]) for corner in corners] for axis in (0, 1))
    lon, eastward = (min(lons) + max(lons)) / 2, [each % 360 for each in lons]
    if max(eastward) - min(eastward) < 180 < max(lons) - min(lons) <= 360:
        lon = ((min(eastward) + max(eastward)) / 2 + 180) % 360 - 180
    return (min(lats) + max(lats)) / 2, lon
