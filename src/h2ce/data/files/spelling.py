"""Other spellings of our keys and numbers, in a file of JSON requests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from h2ce.data.files.cells import NUMBER_FIELDS, Notation, is_blank, looks_numeric, number_in
from h2ce.data.files.columns import POINT_FIELDS, Column, column_of, hinted_field
from h2ce.data.files.records import blamed_on
from h2ce.terminal.progress import console
from h2ce.terminal.tables import printable


class Respeller:
    """Adds our keys beside the file's own, which stay, since a user's format may read them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._noted = {"score"}  # In a request this is the search engine's, and no rating.

    def __call__(self, candidates: list[Any], position: object, knows_position: bool) -> None:
        places = {f"candidate {i}": c for i, c in enumerate(candidates) if isinstance(c, dict)}
        places |= {"position": position} if isinstance(position, dict) else {}
        found = {where: list(_known_keys(place)) for where, place in places.items()}
        notation = Notation.of(each[1:] for keys in found.values() for each in keys)
        for where, place in places.items():
            has_point = any(c.field == "lat" and not is_blank(cell) for _, c, cell in found[where])
            is_located = has_point and knows_position
            for key, column, cell in found[where]:
                lacks_unit = column.field == "distance_km" and column.km_in_unit is None
                is_spare = key != column.field and place.get(column.field) is not None
                if not is_spare and not (lacks_unit and is_located):
                    with blamed_on(f"{where}: `{key}`"):
                        place[column.field] = _value(key, column, cell, notation)
            self._note_doubtful_keys(place)
            if has_point and not knows_position and place.get("distance_km") is None:
                self._note("position", "coordinates give no distance without a `position`")

    def _note_doubtful_keys(self, place: dict[str, Any]) -> None:
        for key, cell in place.items():
            field = None if key in self._noted or _sure_column(key) else hinted_field(key)
            if field and place.get(field) is None and looks_numeric(cell):
                self._note(key, f"`{key[:40]}` is not taken as `{field}`")

    def _note(self, key: str, words: str) -> None:
        if key not in self._noted:
            self._noted.add(key)
            console.print(printable(f"{self._path}: {words}"))


def _sure_column(key: str) -> Column | None:
    column = column_of(key)
    return column if column and column.is_sure and column.field not in POINT_FIELDS else None


def _known_keys(place: dict[str, Any]) -> Iterator[tuple[str, Column, Any]]:
    """One level deep too, for the likes of `location.lat`."""
    for key, cell in place.items():
        inner = [(f"{key}.{k}", v) for k, v in cell.items()] if isinstance(cell, dict) else []
        for name, value in [(key, cell), *inner]:
            if column := _sure_column(name):
                yield name, column, value


def _value(key: str, column: Column, cell: Any, notation: Notation) -> Any:
    if column.field not in NUMBER_FIELDS or (key == column.field and not isinstance(cell, str)):
        return cell
    if is_blank(cell):
        return None
    # A user's format may read it as text, and any other will name the fault.
    return number_in(cell, column, notation) if looks_numeric(cell) else cell
