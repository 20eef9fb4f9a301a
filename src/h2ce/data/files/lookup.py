"""The catalogue that gives a log's ids their fields."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.files.reading import INSPECT, LIST_CHOICE, Reading, is_alike
from h2ce.data.files.records import Row, Tally
from h2ce.data.files.rows import place_rows
from h2ce.fields.cells import id_in


def lookup_for(
    log: Path, catalogue: Path, reading: Reading
) -> tuple[dict[str | None, dict[str, Any]], Reading]:
    """The places by id, and how to read the log: a choice of column applies where it is found."""
    of_both = {field: heading for field, heading in reading.columns.items() if not heading}
    of_list = {field: name for field, name in reading.columns.items() if field == LIST_CHOICE}
    in_catalogue = _finder(lambda: place_rows(catalogue, replace(reading, columns=of_list)))
    in_log = _finder(lambda: place_rows(log, replace(reading, columns={})))
    named = {f: h for f, h in reading.columns.items() if f not in of_both | of_list}
    of_catalogue = {field: heading for field, heading in named.items() if in_catalogue(heading)}
    of_log = {f: h for f, h in named.items() if f not in of_catalogue or in_log(h)}
    # A place that has closed since was still shown, and each search has its own distances.
    unread = dict.fromkeys(["closed", "distance_km"], "")
    own = replace(reading, columns=of_both | of_list | of_catalogue | unread)
    places: dict[str | None, dict[str, Any]] = {}
    tally = Tally(catalogue)
    for place in read_catalogue(catalogue, None, own):
        place.pop("distance_km", None)
        if (key := id_in(place.get("id"))) and places.setdefault(key, place) != place:
            tally.add("places with an earlier one's id, left out", f"id {key[:40]}")
    tally.print()
    if not places:
        raise InvalidRequestError(f"{catalogue} has no `id`; pass --column id=HEADING{INSPECT}")
    return places, replace(reading, columns=of_both | of_log)


def _finder(rows: Callable[[], Iterable[Row]]) -> Callable[[str], bool]:
    headings = cache(lambda: {heading for _, cells in rows() for heading in cells})
    return lambda chosen: any(is_alike(chosen, heading) for heading in headings())
