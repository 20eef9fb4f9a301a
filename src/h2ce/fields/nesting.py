"""A record with objects inside it, as one flat row."""

import re
from typing import Any

from h2ce.fields.columns import LONGEST_HEADING
from h2ce.fields.points import is_geometry

_DEEPEST, _WIDEST = 5, 500  # An object of more keys is a sparse vector or the like.
_MAY_HOLD_A_POINT = re.compile("(?i)loc|geo|coord|point$|pos|cent|gps|wkt")


class _Flat(dict[str, Any]):
    """A file's rows are flat before they are read, and this spares them a second pass."""


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Nested keys are joined by dots. A GeoJSON geometry stays whole."""
    is_flat = type(record) is _Flat or {dict, list}.isdisjoint(map(type, record.values()))
    flat = record if is_flat else _add(_Flat(), record)
    if "display_name" in flat and "osm_type" in flat:  # Nominatim's is the name and the address.
        name, _, address = str((flat := {**flat}).pop("display_name")).partition(", ")
        has_address = any(key.partition(".")[0] == "address" for key in flat)
        flat |= {"name": flat.get("name") or name} | ({} if has_address else {"address": address})
    if "text" in flat and type(flat.get("place_type")) is list:  # Mapbox's name is the address.
        flat = {"address" if key == "place_name" else key: cell for key, cell in flat.items()}
    return flat


def _add(flat: dict[str, Any], record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    for key, value in record.items():
        # Overture lists a place's addresses, and search engines may put one point in a list.
        if type(value) is list and value:
            is_one = key == "addresses" or (len(value) == 1 and _MAY_HOLD_A_POINT.search(str(key)))
            value = value[0] if is_one else value
        if type(value) is not dict or is_geometry(value):
            flat[f"{prefix}{key}"] = value
        elif prefix.count(".") < _DEEPEST and len(value) < _WIDEST:
            _add(flat, value, f"{prefix}{key}"[:LONGEST_HEADING] + ".")
    return flat
