"""The one reading of a place. Files, Python, gRPC and HTTP all turn a record into a place here.

What a record's keys decide is planned once for each set of keys. What a value decides is judged
for each record, so no record changes how another is read.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from operator import call
from typing import Any, NamedTuple

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import checked_point
from h2ce.fields import columns
from h2ce.fields.cells import NO_TEXT, Notation, is_id_or_url
from h2ce.fields.columns import ADDRESS_PARTS, POINT_FIELDS, Column, ColumnError, Rank, key_of
from h2ce.fields.nesting import flattened
from h2ce.fields.values import READER_OF_FIELD, READER_OF_KIND, ReadCell

PLACE_KINDS = (
    dict.fromkeys(["name", "address"], "text")
    | dict.fromkeys(["categories", "other_names", "attributes"], "list")
    | dict.fromkeys(["distance_km", "lat", "lon", "rating", "review_count"], "number")
)
"""The fields that a place may have under any format."""
_MADE_FROM = {
    "name": ("branch", "other_names"),
    "address": ADDRESS_PARTS,
    "attributes": ("attribute",),
    "rating": ("review_count",),
    "lat": (*POINT_FIELDS, "lat?", "lon?", "point?"),
    "distance_km": ("distance_km?",),
}
GROUP_OF = dict.fromkeys(POINT_FIELDS, "point") | {"attribute": "attributes"}
_GATHERED = "categories", "other_names", "attributes", "city"
"""Several columns add to each of these. Any other field has one value."""
_FIRST = re.compile("(?i)primary|main|brand|alt_|[:_.]en$")
_COORDINATES = "lat", "lon", "point", "lat?", "lon?", "point?"
_BETWEEN_PARTS = re.compile(r"[,\d]|\b[A-Z]{2}(?= \d|,|$)")  # A state's code is one of them.
_SAME_DEGREES = 1e-4  # About 10 m.
_MOST_KEYS = 1000
_NO_NOTATION = Notation()
# By field, or else by kind: the values that need no reading, as those of most requests do not.
_IS_PLAIN: dict[str | None, Callable[[Any], bool]] = {
    "lat": lambda value: type(value) is float and 0 < abs(value) <= 90,
    "lon": lambda value: type(value) is float and 0 < abs(value) <= 180,
    "boost": lambda value: value is None or (type(value) in (float, int) and abs(value) < 1e15),
    "id": lambda value: type(value) in (str, int) and value != "",
    "number": lambda value: value is None or (type(value) in (float, int) and 0 < value < 1e15),
    "text": lambda value: value is None or (type(value) is str and value not in NO_TEXT),
    "list": lambda value: value is None or (type(value) is list and {*map(type, value)} == {str}),
    "boolean": lambda value: value is None or type(value) is bool,
    None: lambda value: type(value) not in (dict, list),
}

Sources = list[tuple[str, Column, ReadCell]]
"""The headings that may give one field, best first."""


class _Plan(NamedTuple):
    sources: dict[str, Sources]
    plain_tests: list[Callable[[Any], bool]] | None
    """One for each key, if every key that is read is a field's own."""


class PlaceReader:
    def __init__(
        self,
        fields: Collection[str] = PLACE_KINDS,
        own: Mapping[str, str] | None = None,
        main_field: str | None = "name",
    ) -> None:
        """`own` has the kind of each field that a format adds. Its key means nothing else."""
        self._own, self.main_field = dict(own or {}), main_field
        self._own_keys = {key_of(key) or key: key for key in self._own}
        self._fields = {*fields} - {*self._own}
        parts = {part for field in self._fields for part in _MADE_FROM.get(field, ())}
        self._read_fields = (self._fields | parts) - {*self._own}
        self._plan_for = lru_cache(maxsize=256)(self._plan)

    def __call__(
        self,
        record: dict[str, Any],
        knows_origin: bool = True,
        notation: Notation = _NO_NOTATION,
        used: dict[str, str] | None = None,
    ) -> dict[str, Any]:
        """The fields that the record has a value for. `used` gains each key that gave one."""
        sources, tests = self._plan_for(tuple(record))
        if tests is not None and all(map(call, tests, record.values())):
            place = {field: value for field in sources if (value := record[field]) is not None}
            if used is not None:
                used.update(zip(place, place, strict=True))
            return place
        if (flat := flattened(record)) is not record:
            sources = self._plan_for(tuple(flat)).sources
        used = {} if used is None else used
        place, doubts = {}, []
        own: dict[str, Any] = {}
        for field, its_sources in sources.items():
            try:
                if (value := _best(field, its_sources, flat, notation, used)) is not None:
                    (own if field in self._own else place)[field] = value
            except ColumnError as error:
                # A position that is in doubt matters only if no other key gives the distance.
                is_in_doubt = field.startswith("distance_km") and error.field
                if error.heading in ("lat", "lon") or not (field in _COORDINATES or is_in_doubt):
                    raise
                doubts += [error] if knows_origin or is_in_doubt else []
        _settle_text(place)
        for key in () if flat is record else (*self._fields & {"name", "rating"}, *self._own):
            if isinstance(record.get(key), dict) and key not in (*sources, *place):
                raise ColumnError(key, " is an object, and none of its keys gives its value")
        _settle_position(place, sources, doubts, knows_origin)
        if place.get("rating") == 0 and "review_count" in sources and not place.get("review_count"):
            place |= {"rating": None, "review_count": None}  # No one has rated it.
        return {key: v for key, v in place.items() if key in self._fields and v is not None} | own

    def column(self, heading: str) -> Column | None:
        """What a heading means to this reader, before any value is seen."""
        if heading in self._own:
            return Column(heading, rank=Rank.OWN)
        if self._own and (own := self._own_keys.get(key_of(columns.unwrapped(heading)))):
            return Column(own)
        if heading == "text" and self.main_field:  # Cohere's and Jina's clients wrap a string so.
            return Column(self.main_field, rank=Rank.LAST)
        column = columns.column_of(heading)
        return column if column and column.field in self._read_fields else None

    def _plan(self, headings: tuple[str, ...]) -> _Plan:
        if len(headings) > _MOST_KEYS:
            raise InvalidRequestError(f"it has over {_MOST_KEYS:,} keys")
        sources: dict[str, Sources] = {}
        found = {h: c for h in headings if (c := self.column(h))}
        for heading in sorted(found, key=lambda h: (found[h].rank, not _FIRST.search(h))):
            if (field := (column := found[heading]).field) in self._own:
                source = heading, column, READER_OF_KIND[self._own[field]]
                sources.setdefault(field, []).append(source)
            elif not columns.is_displaced(heading, headings):
                source = heading, column, READER_OF_FIELD.get(field, READER_OF_KIND[None])
                sources.setdefault(GROUP_OF.get(field, field), []).append(source)
        kinds = {f: k for f, k in PLACE_KINDS.items() if f in self._fields} | self._own
        kinds |= {key: key for key in self._fields & {"lat", "lon", "id", "boost"} - {*self._own}}
        is_plain = all(h == c.field and h in kinds and h != "other_names" for h, c in found.items())
        tests = [_IS_PLAIN[kinds.get(heading)] for heading in headings]
        return _Plan(sources, tests if is_plain and ("lat" in found) == ("lon" in found) else None)


def _best(
    field: str, sources: Sources, row: Mapping[str, Any], notation: Notation, used: dict[str, str]
) -> Any:
    """The value from the best heading that has one. Its equals must agree with it."""
    best: Any = None
    last_resort, first, rank = None, "", Rank.LAST
    for heading, column, read in sources:
        # pandas writes NaN for no value.
        if column.rank > rank or (cell := row[heading]) is None or cell != cell:
            continue
        try:
            if (value := read(cell, heading, column, notation)) is None:
                continue
        except ColumnError:
            raise
        except (InvalidRequestError, RecursionError) as error:
            raise ColumnError(heading, f": {error}") from None
        if len(sources) > 1 and _is_last_resort(field, value):
            last_resort = last_resort or (heading, value)
            continue
        used[heading] = field
        if best is None:
            best, first, rank = value, heading, column.rank
        elif field in _GATHERED and type(best) is type(value) and type(best) in (str, list):
            best = _with_town(best, value) if type(best) is str else best + value
        elif field not in ("id", "closed") and not _agree(best, value):
            raise ColumnError(heading, f" gives another {field} than `{first}`", column.field)
    if best is None and last_resort:
        used[last_resort[0]], best = field, last_resort[1]
    is_merged = field in _GATHERED and rank >= Rank.OTHER and type(best) is list
    return [*dict.fromkeys(best)] if is_merged else best


def _is_last_resort(field: str, value: Any) -> bool:
    """It may be a placeholder, or an id where a name belongs, so any other key wins over it."""
    if field == "name" and isinstance(value, str):
        return value.strip() in NO_TEXT or is_id_or_url(value)
    return field in ("lat", "lon", "rating") and value == 0


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return all(map(_agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=_SAME_DEGREES)
    return bool(one == other)


def _settle_position(
    place: dict[str, Any], sources: dict[str, Sources], doubts: list[ColumnError], has_origin: bool
) -> None:
    """Geocoders write 0, 0 when they fail, and a blank beside a coordinate leaves no point."""
    pair = place.pop("lat", None), place.pop("lon", None)
    point = pair if None not in pair and any(pair) else place.get("point")
    is_measured = "distance_km" in place
    if point and (not is_measured or (abs(point[0]) <= 90 and abs(point[1]) <= 180)):
        place["lat"], place["lon"] = checked_point(*point)
    if doubts and not (is_measured or (point and has_origin)):
        raise doubts[0]
    is_half = any(pair) and not (is_measured or point or {"lat", "lon"} <= sources.keys())
    if is_half and any(column.is_sure for _, column, _ in sources.get("lat") or sources["lon"]):
        raise InvalidRequestError("`lat` and `lon` must be given together")


def _settle_text(place: dict[str, Any]) -> None:
    if others := place.get("other_names"):
        if _is_last_resort("name", place.get("name", "")):
            place["name"] = others[0]
        place["other_names"] = [other for other in others if other != place["name"]] or None
    if (branch := place.get("branch")) and branch not in (name := place.get("name", "")):
        place["name"] = f"{name} {branch}".lstrip()
    street = f"{place.get('street', '')} {place.get('house_number', '')}".strip()
    place["address"] = _with_town(place.get("address", street), place.get("city", "")) or None


def _with_town(address: str, town: str) -> str:
    """Unless it names the town as a part of its own, and not in the name of a street."""
    if not town or f", {address}".endswith(f", {town}"):
        return address
    is_named = town in (part.strip() for part in _BETWEEN_PARTS.split(address))
    return address if is_named else f"{address}, {town}".removeprefix(", ")
