"""From a file's rows, whatever their columns are called, to places with our fields."""

import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import checked_point
from h2ce.data.files.cells import (
    NUMBER_FIELDS,
    Notation,
    is_blank,
    items_in,
    looks_numeric,
    number_in,
    pair_in,
)
from h2ce.data.files.columns import POINT_FIELDS, Column, column_of, hinted_field, words_in
from h2ce.data.files.records import Row, blamed_on

_OSM_ELEMENTS = "node", "way", "relation"


class PlaceReader:
    """Matches the columns once for the whole file, so that every row is read alike."""

    def __init__(self, path: Path, rows: Sequence[Row], ignored: Collection[str]) -> None:
        """`ignored` names the fields and the headings that the caller has no use for."""
        filled = (key for _, row in rows for key, cell in row.items() if not _is_empty(cell))
        headings = list(dict.fromkeys(filled))
        self.columns = _matched(headings, ignored)
        self.unread = [each for each in headings if each not in self.columns]
        with blamed_on(path):
            self._check_unread(rows, ignored)
        self._notation = Notation.of(
            (column, row.get(heading))
            for heading, column in self.columns.items()
            for _, row in rows
        )

    @property
    def fields(self) -> set[str]:
        found = {column.field for column in self.columns.values()}
        return found | ({"lat", "lon"} if found.intersection(POINT_FIELDS) else set())

    def __call__(self, row: Row) -> dict[str, Any]:
        where, cells = row
        place: dict[str, Any] = {}
        sources: dict[str, str] = {}
        for heading, column in self.columns.items():
            first = sources.get("lat" if column.field in POINT_FIELDS else column.field)
            is_spare = first and _merit(first) > _merit(heading)
            if not is_spare and not _is_empty(cell := cells.get(heading)):
                with blamed_on(f"{where}, `{heading}`"):
                    for field, value in self._read(cell, column, place).items():
                        if field in sources and place[field] != value:
                            raise InvalidRequestError(f"`{sources[field]}` gives another {field}")
                        place[field] = value
                        sources |= {} if column.field == "kinds" else {field: heading}
        _join_address(place)
        with blamed_on(where):
            if ("lat" in place) != ("lon" in place):
                raise InvalidRequestError("it has a latitude or a longitude, but not both")
            checked_point(place.get("lat", 0), place.get("lon", 0))
            msgspec.json.encode(place)  # Half of a surrogate pair fails here, with its line.
        return place

    def _read(self, cell: Any, column: Column, place: dict[str, Any]) -> dict[str, Any]:
        field = column.field
        if field == "categories":
            return {field: items_in(cell)}
        if field == "kinds":
            kinds = [kind for kind in items_in(cell) if kind not in _OSM_ELEMENTS]
            return {"categories": place.get("categories", []) + kinds} if kinds else {}
        if field in POINT_FIELDS:
            pair = () if is_blank(cell) else pair_in(cell, column)
            return dict(zip(field.split("_"), pair, strict=False))
        if field in NUMBER_FIELDS:
            return {} if is_blank(cell) else {field: number_in(cell, column, self._notation)}
        if field == "id" and isinstance(cell, int):
            return {field: cell}
        return {field: ", ".join(map(str, cell)) if isinstance(cell, list) else str(cell).strip()}

    def _check_unread(self, rows: Sequence[Row], ignored: Collection[str]) -> None:
        """A ranking made without the file's distances or ratings would look like a result."""
        for heading in self.unread:
            field = None if heading.strip().lower() in ignored else hinted_field(heading)
            is_wanted = field is not None and field not in self.fields
            if is_wanted and any(looks_numeric(row.get(heading)) for _, row in rows):
                name = "lat_lon or lon_lat, or lat and lon" if field == "lat" else field
                raise InvalidRequestError(
                    f"column `{heading}` may or may not hold the {field}; rename it to {name} if "
                    "it does, and to something unlike that if it does not"
                )


def _matched(headings: Collection[str], ignored: Collection[str]) -> dict[str, Column]:
    """Best first. A field may have several, since rows from several sources fill in their own.

    But a loose name, such as `stars` beside `rating`, means something else where a sure one is.
    """
    found = {h: c for h in headings if (c := column_of(h)) and c.field not in ignored}
    sure = {column.field for column in found.values() if column.is_sure}
    sure |= {"kinds"} if any(column.field == "categories" for column in found.values()) else set()
    kept = [heading for heading, each in found.items() if each.is_sure or each.field not in sure]
    return {heading: found[heading] for heading in sorted(kept, key=_merit, reverse=True)}


@lru_cache(maxsize=4096)
def _merit(heading: str) -> tuple[bool, ...]:
    column = column_of(heading) or Column("", False)
    is_exact = "_".join(words_in(heading)) == column.field
    return column.field not in POINT_FIELDS, is_exact, column.is_sure, bool(column.km_in_unit)


def _join_address(place: dict[str, Any]) -> None:
    street = " ".join(filter(None, (place.pop(key, "") for key in ("street", "house_number"))))
    address, city = place.pop("address", street), place.pop("city", "")
    if city and not re.search(rf"(^|[,\d]) *{re.escape(city)}\b", address):
        address = f"{address}, {city}".lstrip(", ")
    if address:
        place["address"] = address


def _is_empty(cell: object) -> bool:
    is_nan = isinstance(cell, float) and math.isnan(cell)
    return cell is None or is_nan or cell == [] or (isinstance(cell, str) and not cell.strip())
