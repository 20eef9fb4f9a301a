"""From a file's rows, whatever their columns are called, to places with our fields."""

import math
import re
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import checked_point
from h2ce.data.files.own_fields import OwnFields
from h2ce.data.files.reading import Reading
from h2ce.data.files.records import Row, blamed_on, note
from h2ce.fields.cells import NUMBER_FIELDS, Notation, is_blank, items_in, looks_numeric, number_in
from h2ce.fields.columns import (
    POINT_FIELDS,
    POSITION_FIELDS,
    AmbiguousError,
    Column,
    column_of,
    flags_for,
    hinted_field,
    key_of,
    merit,
    words_in,
)
from h2ce.fields.points import point_in
from h2ce.fields.position import DISTANCE_READINGS, position_in

_OSM_ELEMENTS = "node", "way", "relation"
_READINGS = {"distance_km": DISTANCE_READINGS, "lat_lon": ("lat_lon", "lon_lat")}


class PlaceReader:
    """Matches the columns once for the whole file, so that every row is read alike."""

    def __init__(
        self,
        path: Path,
        rows: Sequence[Row],
        reading: Reading,
        ignored_fields: Collection[str] = (),
        ignored_headings: Collection[str] = (),
    ) -> None:
        self._path, filled = path, dict[str, list[Any]]()
        for _, row in rows:
            for heading, cell in row.items():
                if not _is_empty(cell):
                    filled.setdefault(heading, []).append(cell)
        self.own = OwnFields(reading, filled)
        free = (h for h in filled if h not in self.own.fields or _is_only_shown(h, reading))
        self.columns = _matched([h for h in free if _may_be_read(h, filled[h])], ignored_fields)
        self.unread = [h for h in filled if h not in self.columns and h not in self.own.fields]
        self.unplaced: list[str] = []
        """The rows so far that lack a position, though the file has columns for one."""
        self._notation = Notation.of(
            (column, cell) for heading, column in self.columns.items() for cell in filled[heading]
        )
        self._locating = {h: c for h, c in self.columns.items() if c.field in POSITION_FIELDS}
        self._describing = {h: c for h, c in self.columns.items() if h not in self._locating}
        for heading in self.unread:
            if key_of(heading) not in ignored_headings:
                self._check_unread(heading, filled[heading])

    @cached_property
    def fields(self) -> set[str]:
        found = {column.field for column in self.columns.values()}
        has_point = found.intersection(POINT_FIELDS) or {"lat", "lon"} <= found
        return found | ({"lat", "lon", "lat_lon"} if has_point else set())

    def __call__(self, row: Row) -> dict[str, Any]:
        where, cells = row
        with blamed_on(where):
            place = self._described(cells)
            locating = ((h, column, cells.get(h)) for h, column in self._locating.items())
            place |= position_in(locating, True, self._notation)
            checked_point(place.get("lat", 0), place.get("lon", 0))
            _join_address(place)
            if _is_unrated(place, "review_count" in self.fields):
                del place["rating"]
                place.pop("review_count", None)
            if "lat" in self.fields and _drop_false_point(place) and "distance_km" not in place:
                self.unplaced.append(where.removeprefix(f"{self._path}, "))
            place |= {key: value for key, value in self.own(cells).items() if value is not None}
            msgspec.json.encode(place)  # Half of a surrogate pair fails here, with its line.
        return place

    def note_unplaced(self) -> None:
        if self.unplaced:
            count, first = len(self.unplaced), self.unplaced[0]
            note(self._path, f"places with no position, or at 0, 0: {count:,}, first at {first}")

    def _described(self, cells: dict[str, Any]) -> dict[str, Any]:
        place: dict[str, Any] = {}
        sources: dict[str, str] = {}
        for heading, column in self._describing.items():
            field, cell = column.field, cells.get(heading)
            first = sources.get(field)
            if _is_empty(cell) or (first and (field == "id" or merit(first) > merit(heading))):
                continue
            try:
                value = self._read(cell, column)
            except InvalidRequestError as error:
                raise InvalidRequestError(f"`{heading}`: {error}") from None
            if field == "kinds":
                place |= {"categories": place.get("categories", []) + value} if value else {}
            elif value is not None:
                if place.setdefault(field, value) != value:
                    raise AmbiguousError(heading, f"gives another {field} than `{first}`", [field])
                sources[field] = heading
        return place

    def _read(self, cell: Any, column: Column) -> Any:
        if column.field == "categories":
            return items_in(cell)
        if column.field == "kinds":
            return [kind for kind in items_in(cell) if kind not in _OSM_ELEMENTS]
        if column.field in NUMBER_FIELDS:
            return None if is_blank(cell) else number_in(cell, column, self._notation)
        if column.field == "id" and isinstance(cell, int):
            return cell
        text = ", ".join(map(str, cell)) if isinstance(cell, list) else str(cell)
        return text.replace("\N{NO-BREAK SPACE}", " ").strip()

    def _check_unread(self, heading: str, cells: Sequence[Any]) -> None:
        """A ranking made without the file's distances or ratings would look like a result."""
        field = hinted_field(heading)
        if field is None or field in self.fields or not any(map(looks_numeric, cells)):
            return
        readings = _READINGS.get(field, [field])
        if _is_as_likely_as_not(heading, field, cells):
            with blamed_on(self._path):
                raise AmbiguousError(heading, f"may or may not hold the {field}", readings)
        flags = flags_for(heading, readings)
        note(self._path, f"`{heading}` is not read. If it should be, pass {flags}")


def _is_only_shown(heading: str, reading: Reading) -> bool:
    """A film's `title` is its name in a table of results too, if the model reads no name."""
    column = column_of(heading)
    return column is not None and column.field == "name" and "name" not in reading.keys_of_model


def _may_be_read(heading: str, cells: Sequence[Any]) -> bool:
    """A `Location` may hold the names of towns, and a `Position` a rank."""
    if (column := column_of(heading)) is None or column.field != "point":
        return column is not None
    try:
        return any(point_in(heading, "point", cell) for cell in cells)
    except InvalidRequestError:
        return True


def _is_as_likely_as_not(heading: str, field: str, cells: Sequence[Any]) -> bool:
    """Otherwise it only resembles ours, as `GreenStar`, `Walk score` and `km to beach` do."""
    try:
        numbers = {
            number_in(cell, Column(field, False), Notation())
            for cell in cells
            if not is_blank(cell)
        }
    except InvalidRequestError:
        return False
    is_bare = len(words_in(heading)) == 1
    if field == "rating":
        is_an_average = max(numbers) > 1 and any(number % 1 for number in numbers)
        return max(numbers) <= 5 and (is_an_average or (is_bare and max(numbers) > 1))
    return is_bare


def _matched(headings: Collection[str], ignored: Collection[str]) -> dict[str, Column]:
    """Best first. A field may have several, since rows from several sources fill in their own.

    But a loose name, such as `stars` beside `rating`, means something else where a sure one is,
    and so does a qualified one beside any other.
    """
    found = {h: c for h in headings if (c := column_of(h)) and c.field not in ignored}
    sure = {each.field for each in found.values() if each.is_sure and not each.is_qualified}
    plain = {each.field for each in found.values() if not each.is_qualified}
    if "categories" in plain:
        sure.add("kinds")
    if "clicked" in sure or {"shown_at", "clicked"} <= plain:
        sure.add("label")  # In a log, `relevance` is the search engine's.
    kept = [
        heading
        for heading, each in found.items()
        if (each.is_sure or each.field not in sure)
        and not (each.is_qualified and each.field in plain)
    ]
    return {heading: found[heading] for heading in sorted(kept, key=merit, reverse=True)}


def _is_unrated(place: dict[str, Any], has_counts: bool) -> bool:
    """Exports write 0 for a place that no one has rated."""
    return has_counts and place.get("rating") == 0 and not place.get("review_count")


def _drop_false_point(place: dict[str, Any]) -> bool:
    """Half of one, or 0, 0, which geocoders write when they fail. Return whether it has none."""
    point = place.get("lat"), place.get("lon")
    if is_false := None in point or point == (0, 0):
        place.pop("lat", None)
        place.pop("lon", None)
    return is_false


def _join_address(place: dict[str, Any]) -> None:
    street = " ".join(filter(None, (place.pop(key, "") for key in ("street", "house_number"))))
    address, city = place.pop("address", street), place.pop("city", "")
    if city and not _names_the_city(address, city):
        address = f"{address}, {city}".lstrip(", ")
    if address:
        place["address"] = address


def _names_the_city(address: str, city: str) -> bool:
    """As a part of its own, and not in the name of a street."""
    return any(
        re.match(r"(?!\w)", part.lstrip()[len(city) :])
        for part in re.split(r"[,\d]", address)
        if part.lstrip().startswith(city)
    )


def _is_empty(cell: object) -> bool:
    is_nan = isinstance(cell, float) and math.isnan(cell)
    return cell is None or is_nan or cell == [] or (isinstance(cell, str) and not cell.strip())
