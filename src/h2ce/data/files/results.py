"""Rows that each hold one result of a search, as tables of requests and logs have them."""

import pickle
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from h2ce.data.files.places import FilePlaces
from h2ce.data.files.reading import Reading
from h2ce.fields.cells import Notation
from h2ce.fields.columns import (
    POINT_FIELDS,
    REQUEST_FIELDS,
    SEARCH_FIELDS,
    SHOWING_FIELDS,
    Rank,
    is_displaced,
    is_of_availability,
    key_of,
    unwrapped,
)

_MOST_REMEMBERED = 100_000

Fields = dict[str, Any]


class _Parts(NamedTuple):
    """A row's headings, by what they describe."""

    search: tuple[str, ...]
    showing: tuple[str, ...]
    place: tuple[str, ...]
    distance: tuple[str, ...]
    """These are among the showing's, since they differ from one user to the next."""
    others: tuple[str, ...]


class ResultReader:
    """A log repeats its searches and its places, so each part of a row is read only once."""

    def __init__(
        self, path: Path, reading: Reading, fields: Collection[str], are_events: bool = False
    ) -> None:
        self.file = FilePlaces(path, reading, fields)
        self.headings: dict[str, None] = {}
        self._reading, self._are_events = reading, are_events
        self._parts_for = lru_cache(maxsize=256)(self._parts)
        self._remembered: dict[tuple[object, ...], Fields] = {}

    def search(self, where: str, cells: Fields, notation: Notation) -> Fields:
        headings = self._parts_for(tuple(cells)).search
        return self._once(
            headings, cells, lambda: self.file.place(where, _only(headings, cells), notation)
        )

    def result(
        self, where: str, cells: Fields, notation: Notation, knows_origin: bool = True
    ) -> Fields:
        """As a candidate. Columns that are none of our fields pass as they are."""
        _, of_showing, of_place, of_distance, others = self._parts_for(tuple(cells))

        def read(*headings: str) -> Fields:
            own = _only(headings, cells)
            place = self.file.place(where, own, notation, knows_origin)
            if self._reading.format:
                return place
            # A format that is not known yet may read the row's own keys. A placeholder's key is
            # left out, so that a server reads this as the same place again.
            columns = zip(own, map(self.file.reader.column, own), strict=True)
            return {key: own[key] for key, c in columns if c and c.field in place} | place

        showing = self._once(of_showing, cells, lambda: read(*of_showing))
        # What else a row must say of a position depends on whether it has a distance.
        context = knows_origin, "distance_km" in showing
        place = self._once(of_place, cells, lambda: read(*of_place, *of_distance, *others), context)
        passed = {heading: cell for heading in others if (cell := cells[heading]) is not None}
        return {**passed, **place, **showing}

    def _once(
        self, headings: tuple[str, ...], cells: Fields, read: Callable[[], Fields], *context: object
    ) -> Fields:
        # The cells as they are would not do: a list has no hash, and 1 equals True.
        key = headings, pickle.dumps([*map(cells.__getitem__, headings)]), context
        if (fields := self._remembered.get(key)) is None:
            if len(self._remembered) == _MOST_REMEMBERED:
                self._remembered.clear()
            fields = self._remembered[key] = read()
        return fields

    def _may_be_the_events_own(self, heading: str) -> bool:
        """As a `type`, a `label` or a `lat` may. A catalogue says where the place is."""
        column = self.file.reader.column(heading)
        assert column is not None
        if column.field in ("lat", "lon", *POINT_FIELDS):
            return self._reading.places is not None
        is_vague = column.rank > Rank.OTHER and column.field not in ("id", *REQUEST_FIELDS)
        return is_vague or column.field == "label"

    def _parts(self, headings: tuple[str, ...]) -> _Parts:
        self.headings |= dict.fromkeys(headings)
        columns = {h: self.file.reader.column(h) for h in headings if not is_displaced(h, headings)}
        fields = {heading: column.field for heading, column in columns.items() if column}
        others = [heading for heading in columns if heading not in fields]
        if self._are_events:  # Their times, ids and the like describe the event, and not the place.
            others = list(filter(is_of_availability, others))
            fields = {h: f for h, f in fields.items() if not self._may_be_the_events_own(h)}
            if [*fields.values()].count("id") > 1:
                fields = {h: field for h, field in fields.items() if key_of(unwrapped(h)) != "id"}
        ours = {h: field for h, field in fields.items() if field not in self._reading.keys_of_model}
        search = [heading for heading in ours if ours[heading] in SEARCH_FIELDS]
        distance = [h for h, c in columns.items() if c and c.field == "distance_km" and c.factor]
        showing = [heading for heading in ours if ours[heading] in SHOWING_FIELDS] + distance
        place = [heading for heading in fields if heading not in (*search, *showing)]
        return _Parts(*map(tuple, (search, showing, place, distance, others)))


def _only(headings: tuple[str, ...], cells: Fields) -> Fields:
    return {heading: cells[heading] for heading in headings}
