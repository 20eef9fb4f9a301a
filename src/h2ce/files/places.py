"""From a file's rows, whatever their columns are called, to places with our fields."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from h2ce.errors import InvalidRequestError
from h2ce.files.cells import (
    NUMBER_FIELDS,
    decimal_mark,
    is_blank,
    items_in,
    looks_numeric,
    number_in,
    pair_in,
)
from h2ce.files.columns import Column, column_of, hinted_field, words_in
from h2ce.files.records import Row, blamed_on
from h2ce.geo import checked_point

_POINTS = "lat_lon", "lon_lat"


class PlaceReader:
    """Matches the columns once for the whole file, so that every row is read alike."""

    def __init__(self, path: Path, rows: Sequence[Row], unwanted: Collection[str] = ()) -> None:
        filled = (key for _, row in rows for key, cell in row.items() if not _is_empty(cell))
        headings = list(dict.fromkeys(filled))
        with blamed_on(path):
            self.columns = _matched(headings, unwanted)
            self.unread = [each for each in headings if each not in self.columns]
            self._check_unread(rows)
        self._mark = decimal_mark(
            (column, row.get(heading))
            for heading, column in self.columns.items()
            if column.field in NUMBER_FIELDS
            for _, row in rows
        )

    @property
    def fields(self) -> set[str]:
        found = {column.field for column in self.columns.values()}
        return found | ({"lat", "lon"} if found.intersection(_POINTS) else set())

    def __call__(self, row: Row) -> dict[str, Any]:
        where, cells = row
        place: dict[str, Any] = {}
        for heading, column in self.columns.items():
            if not _is_empty(cell := cells.get(heading)):
                with blamed_on(f"{where}, `{heading}`"):
                    self._read(cell, column, place)
        street = " ".join(filter(None, (place.pop(key, "") for key in ("street", "house_number"))))
        address, city = place.pop("address", street), place.pop("city", "")
        if address or city:
            place["address"] = address if city in address else f"{address}, {city}".lstrip(", ")
        with blamed_on(where):
            if ("lat" in place) != ("lon" in place):
                raise InvalidRequestError("it has a latitude or a longitude, but not both")
            checked_point(place.get("lat", 0), place.get("lon", 0))
        return place

    def _read(self, cell: Any, column: Column, place: dict[str, Any]) -> None:
        field = column.field
        if field in ("categories", "kinds"):
            place.setdefault("categories", []).extend(items_in(cell))
        elif field in NUMBER_FIELDS or field in _POINTS:
            if is_blank(cell):
                return
            if field in _POINTS:
                place.update(zip(field.split("_"), pair_in(cell), strict=True))
            else:
                number = number_in(cell, column, self._mark)
                place[field] = int(number) if field == "review_count" else number
        elif isinstance(cell, list):
            place[field] = ", ".join(map(str, cell))
        else:
            place[field] = cell if field == "id" and isinstance(cell, int) else str(cell).strip()

    def _check_unread(self, rows: Sequence[Row]) -> None:
        """A ranking made without the file's distances or ratings would look like a result."""
        for heading in self.unread:
            field = hinted_field(heading)
            is_wanted = field is not None and field not in self.fields
            if is_wanted and any(looks_numeric(row.get(heading)) for _, row in rows):
                name = "lat_lon or lon_lat, or lat and lon" if field == "lat" else field
                raise InvalidRequestError(
                    f"column `{heading}` may or may not hold the {field}; rename it to {name} if "
                    "it does, and to something unlike that if it does not"
                )


def _matched(headings: Collection[str], unwanted: Collection[str]) -> dict[str, Column]:
    rivals: dict[str, dict[str, Column]] = defaultdict(dict)
    for heading in headings:
        if (column := column_of(heading)) and column.field not in unwanted:
            rivals[column.field][heading] = column
    if "categories" in rivals:
        rivals.pop("kinds", None)
    if "lat" in rivals and "lon" in rivals:
        for field in _POINTS:
            rivals.pop(field, None)

    chosen = rivals.pop("kinds", {})
    for field, columns in rivals.items():
        merit = {
            heading: ("_".join(words_in(heading)) == field, column.is_sure, bool(column.km_in_unit))
            for heading, column in columns.items()
        }
        best = [heading for heading in columns if merit[heading] == max(merit.values())]
        if len(best) > 1:
            raise InvalidRequestError(
                f"`{best[0]}` and `{best[1]}` could both be the {field}; keep one of them"
            )
        chosen[best[0]] = columns[best[0]]
    return chosen


def _is_empty(cell: object) -> bool:
    return cell is None or cell == [] or (isinstance(cell, str) and not cell.strip())
