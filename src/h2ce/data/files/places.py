"""A file's rows as places, and what its user should hear of the columns that were not read."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import INSPECT, Reading
from h2ce.data.files.records import Row, Tally, blamed_on, note
from h2ce.fields.cells import Notation, looks_numeric
from h2ce.fields.columns import ColumnError, flags_for, hinted_field, key_of, words_in


class FilePlaces:
    """Other rows help to read a row only by showing which decimal mark the file uses."""

    def __init__(self, path: Path, reading: Reading, more_fields: Collection[str] = ()) -> None:
        self._path, self.reader = path, reading.reader(more_fields)
        self.used: dict[str, str] = {}
        """The field that each heading has fed so far."""
        self._others: dict[str, list[Any]] = {}

    def place(
        self, where: str, cells: dict[str, Any], notation: Notation, knows_origin: bool = True
    ) -> dict[str, Any]:
        try:
            place = self.reader(cells, knows_origin, notation, self.used)
            msgspec.json.encode(place)  # Half of a surrogate pair fails here.
        except (InvalidRequestError, UnicodeError):
            with blamed_on(where):
                raise
        for heading, cell in cells.items():
            if heading not in self.used and cell not in (None, "", []):
                self._others.setdefault(heading, []).append(cell)
        return place

    @property
    def unread(self) -> dict[str, list[Any]]:
        """The values of each column that has fed no field."""
        return {heading: each for heading, each in self._others.items() if heading not in self.used}

    def check_unread(self, refuses: bool = True, but: Collection[str] = ()) -> None:
        """A ranking made without the file's distances or ratings would look like a result."""
        fed = {"name" if each == self.reader.main_field else each for each in self.used.values()}
        for heading, cells in self.unread.items():
            field = None if self.reader.column(heading) else hinted_field(heading)
            is_needed = field not in (*fed, "query") and key_of(heading) not in but
            if field and is_needed and (field == "name") != any(map(looks_numeric, cells)):
                if refuses and field != "name" and _is_as_likely_as_not(heading, field, cells):
                    with blamed_on(self._path):
                        raise ColumnError(heading, f" may or may not hold the {field}", field)
                flags = flags_for(heading, field)
                note(self._path, f"`{heading}` is not read; if it should be, pass {flags}{INSPECT}")

    def count_unplaced(self, places: Iterable[Row], tally: Tally) -> None:
        for where, place in places if {"lat", "point"} & {*self.used.values()} else ():
            if "lat" not in place and "distance_km" not in place:
                tally.add("places with no position, or at 0, 0", where)


def _is_as_likely_as_not(heading: str, field: str, cells: Sequence[Any]) -> bool:
    """Otherwise it only resembles ours, as `GreenStar`, `Walk score` and `km to beach` do."""
    try:
        numbers = {float(str(cell).replace(",", ".")) for cell in filter(looks_numeric, cells)}
    except ValueError:
        return False
    is_bare, is_an_average = len(words_in(heading)) == 1, any(number % 1 for number in numbers)
    return 1 < max(numbers) <= 5 and (is_an_average or is_bare) if field == "rating" else is_bare
