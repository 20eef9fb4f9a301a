"""Other spellings of our keys and numbers, in a file of JSON requests."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from h2ce.data.files.own_fields import OwnFields
from h2ce.data.files.reading import Reading
from h2ce.data.files.records import blamed_on, note
from h2ce.fields.cells import NUMBER_FIELDS, Notation, is_blank, looks_numeric, number_in
from h2ce.fields.columns import POSITION_FIELDS, Column, column_of, flags_for, hinted_field
from h2ce.fields.position import Cell, flattened, position_cells, position_in


class Respeller:
    """Adds our keys beside the file's own, which stay, since a user's format may read them."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading = path, reading
        self._noted = {"score"}  # A request's `score` is the search engine's.
        self.headings: dict[str, Any] = {}
        """Those that it has met, if the user has chosen any."""

    def __call__(self, candidates: list[Any], knows_origin: bool) -> None:
        if self._reading.columns:
            candidates[:] = map(self._renamed, candidates)
        places = {f"candidate {i}": c for i, c in enumerate(candidates) if isinstance(c, dict)}
        flat = {where: dict(flattened(place)) for where, place in places.items()}
        cells_under = defaultdict[str, list[Any]](list)
        for key, cell in (item for cells in flat.values() for item in cells.items()):
            cells_under[key].append(cell)
        own = OwnFields(self._reading, cells_under)
        self._noted.update(own.fields, (field.key for field in own.fields.values()))
        described = {where: list(_known_keys(cells, own.fields)) for where, cells in flat.items()}
        located = {where: position_cells(place, own.fields) for where, place in places.items()}
        every = (cell for cells in (*described.values(), *located.values()) for cell in cells)
        notation = Notation.of(cell[1:] for cell in every)
        for where, place in places.items():
            for key, column, cell in described[where]:
                if key == column.field or place.get(column.field) is None:
                    with blamed_on(f"{where}: `{key}`"):
                        place[column.field] = _value(key, column, cell, notation)
            with blamed_on(where):
                position = position_in(located[where], knows_origin, notation)
                place |= own(flat[where])
            place |= {key: None for key in POSITION_FIELDS if key in place and is_blank(place[key])}
            place |= position
            self._note_doubtful_keys(place)
            if "lat" in position and not knows_origin and "distance_km" not in position:
                self._note("position", "coordinates give no distance without a `position`")

    def _renamed(self, candidate: Any) -> Any:
        if not isinstance(candidate, dict):
            return candidate
        self.headings |= (flat := dict(flattened(candidate)))
        return self._reading.renamed(flat)

    def _note_doubtful_keys(self, place: dict[str, Any]) -> None:
        for key, cell in place.items():
            if key in self._noted or ((column := column_of(key)) and column.is_sure):
                continue
            is_a_name = column is not None and column.field == "name"
            field = "name" if is_a_name else looks_numeric(cell) and hinted_field(key)
            if field and place.get(field) is None:
                flags = flags_for(key[:40], [field])
                self._note(key, f"`{key[:40]}` is not taken as `{field}`; if it is, pass {flags}")

    def _note(self, key: str, words: str) -> None:
        if key not in self._noted:
            self._noted.add(key)
            note(self._path, words)


def _known_keys(cells: dict[str, Any], taken: Collection[str]) -> Iterator[Cell]:
    for key, cell in cells.items():
        if (
            key not in taken
            and (column := column_of(key))
            and column.is_sure
            and column.field not in POSITION_FIELDS
        ):
            yield key, column, cell


def _value(key: str, column: Column, cell: Any, notation: Notation) -> Any:
    if column.field not in NUMBER_FIELDS or (key == column.field and not isinstance(cell, str)):
        return cell
    if is_blank(cell):
        return None
    # A user's format may read it as text, and any other will name the fault.
    return number_in(cell, column, notation) if looks_numeric(cell) else cell
