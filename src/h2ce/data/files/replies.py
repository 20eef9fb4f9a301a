"""Places out of what wraps them: GeoJSON, Overture, and the replies of APIs and search engines."""

from collections.abc import Iterator, Sequence
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.records import Row
from h2ce.fields.columns import REQUEST_FIELDS, column_of
from h2ce.fields.position import flattened

_LISTS_OF_PLACES = "places", "businesses", "candidates"
_LISTS = "features", *_LISTS_OF_PLACES, "results", "elements", "data"
_OF_REPLIES = "items", "venues", "value"
_LISTS_OF_HITS = "hits", "docs", "points"
_AROUND_ONE = "result", "response", "_source", "document", "payload", "attributes"
"""These, and any of the lists' names, may also hold one object."""
_ENGINES_OWN = "score", "highlights", "text_match", "sort", "vector"
_OVERTURE = "names", "addresses", "categories", "taxonomy", "basic_category"


def flat_rows(where: str, record: dict[str, Any]) -> Iterator[Row]:
    """One for each place in the record."""
    try:
        yield from _unwrapped(where, record, is_hit=False)
    except (AttributeError, LookupError, TypeError, RecursionError):
        raise InvalidRequestError(
            f"{where}: it is not laid out as GeoJSON or Overture is"
        ) from None


def _unwrapped(where: str, record: dict[str, Any], is_hit: bool) -> Iterator[Row]:
    fields = {column.field for key in record if (column := column_of(key))}
    is_place = "name" in fields or record.get("type") == "Feature"
    wrappers: Sequence[str] = _LISTS
    if not is_place:
        wrappers = (*_LISTS, *_OF_REPLIES, *_LISTS_OF_HITS, *_AROUND_ONE)
    elif fields - {"id", "name", *REQUEST_FIELDS} and record.get("type") != "FeatureCollection":
        wrappers = _LISTS_OF_PLACES  # A list may have a name, but a place's `features` are its own.
    for key in wrappers:
        inner: Any = record.get(key)
        if _holds_records(inner) and (inner or not is_place):
            for number, each in enumerate(inner, 1):
                yield from _unwrapped(f"{where}, {key} item {number}", each, key in _LISTS_OF_HITS)
            return
        if isinstance(inner, dict) and not is_place:
            around = {name: each for name, each in record.items() if name != key}
            # Beside a hit lie its id and its distance. Beside a list lie only counts and timings.
            has_own = is_hit or key == "attributes"
            yield from _unwrapped(where, (around if has_own else {}) | inner, is_hit)
            return
    own = {key: each for key, each in record.items() if not (is_hit and _is_engines_own(key))}
    yield where, dict(flattened(_plain(own)))


def _is_engines_own(key: str) -> bool:
    is_reserved = key.startswith("_") and not key.startswith(("_id", "_geo"))
    return is_reserved or key.startswith((*_ENGINES_OWN, "highlight"))


def _holds_records(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) for v in value)


def _plain(record: dict[str, Any]) -> dict[str, Any]:
    if record.get("type") == "Feature":
        own = {key: record.get(key) for key in ("id", "geometry")}
        if "place_name" in record:  # Mapbox keeps these outside the properties.
            own |= {"title": record.get("text"), "full_address": record["place_name"]}
        record = own | (record["properties"] or {})
    if "osm_value" in record:  # Photon's `type` is a level of an address, such as "house".
        return _without(record, "type", "osm_key", "osm_value") | {"type": record["osm_value"]}
    if "osm_type" in record and "display_name" in record:
        return _from_nominatim(record)
    return _from_overture(record) if "names" in record and "name" not in record else record


def _from_nominatim(record: dict[str, Any]) -> dict[str, Any]:
    """Its `category` is OpenStreetMap's key, such as "amenity", and `type` is the value."""
    first, _, rest = record["display_name"].partition(", ")
    own = {"name": record.get("name") or first} | ({} if "address" in record else {"address": rest})
    return _without(record, "category", "class", "display_name", "place_id") | own


def _from_overture(record: dict[str, Any]) -> dict[str, Any]:
    # Overture has renamed these twice: `main` became `primary`, then `categories` `taxonomy`.
    group = record.get("categories") or record.get("taxonomy") or {}
    first = group.get("primary") or group.get("main") or record.get("basic_category")
    others = group.get("alternate") or group.get("alternates") or ()
    address = (record.get("addresses") or [{}])[0]
    return _without(record, *_OVERTURE, "type") | {
        "name": (record["names"] or {}).get("primary"),
        "categories": list(filter(None, (first, *others))),
        "address": ", ".join(filter(None, (address.get("freeform"), address.get("locality")))),
    }


def _without(record: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}
