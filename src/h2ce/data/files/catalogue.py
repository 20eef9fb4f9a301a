"""A catalogue of places: CSV, Excel, JSON, JSON Lines, GeoJSON or Parquet."""

from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.places import FilePlaces
from h2ce.data.files.reading import AS_IT_IS, INSPECT, Reading
from h2ce.data.files.records import Row, Tally, blamed_on, note
from h2ce.data.files.rows import place_rows
from h2ce.fields.cells import Notation, is_id_or_url, looks_numeric
from h2ce.fields.columns import ColumnError, likely_flag
from h2ce.terminal.tables import printable

_NOT_A_PLACE_ALONE = {"id", "boost", "closed", "rating", "review_count", "distance_km"}


def read_catalogue(
    path: Path, limit: int | None = None, reading: Reading = AS_IT_IS
) -> list[dict[str, Any]]:
    """Places as candidates, in the file's order. It says what it did not read."""
    return list(places_by_row(path, limit, reading).values())


def places_by_row(
    path: Path, limit: int | None = None, reading: Reading = AS_IT_IS
) -> dict[int, dict[str, Any]]:
    """Rows count from 0. Empty records are left out, and so are places that are closed for good."""
    one_too_many = limit and limit + 1
    rows = list(islice(place_rows(path, reading), one_too_many))
    if len(rows) == one_too_many:
        raise InvalidRequestError(f"{path} is past the limit of {limit:,} places")
    file, tally = FilePlaces(path, reading, ["closed"]), Tally(path)
    notation = Notation(lambda: (cells for _, cells in rows))
    places = [file.place(*row, notation) for row in rows]
    _check_names(path, file, places, reading)
    file.check_unread()
    if file.reader.main_field == "name":
        _check_ratings(file, rows, places, reading, tally)
    kept = {}
    for number, place in enumerate(places):
        if place.keys() <= _NOT_A_PLACE_ALONE:
            tally.add("empty records, left out", rows[number][0])
        elif place.pop("closed", False):
            tally.add("places that are closed for good, left out", rows[number][0])
        else:
            kept[number] = place
    file.count_unplaced(((rows[number][0], place) for number, place in kept.items()), tally)
    tally.print()
    if unread := ", ".join(file.unread):
        note(path, f"columns not read: {shorten(unread, 200, placeholder=' and others')}{INSPECT}")
    return kept


def _check_names(
    path: Path, file: FilePlaces, places: list[dict[str, Any]], reading: Reading
) -> None:
    field = file.reader.main_field or "name"
    names = filter(None, (place.get(field) or place.get("name") for place in places))
    if any(field in reading.columns or not is_id_or_url(str(name)) for name in names):
        return
    if not file.used and all(looks_numeric(cells[0]) for cells in file.unread.values()):
        raise InvalidRequestError(f"{path} holds no place, or no header above it")
    fault = "has only ids or URLs as its" if field in file.used.values() else "has no place with a"
    words = [heading for heading, cells in file.unread.items() if not is_id_or_url(str(cells[0]))]
    flags = likely_flag(field, words, hint="name")
    raise InvalidRequestError(printable(f"{path} {fault} `{field}`; pass {flags}{INSPECT}"))


def _check_ratings(
    file: FilePlaces, rows: list[Row], places: list[dict[str, Any]], reading: Reading, tally: Tally
) -> None:
    headings = [each for each in file.used if file.used[each] == "rating"]
    for row, place in zip(rows, places, strict=True):
        if 0 <= (rating := place.get("rating", -1)) <= 5:
            continue
        heading = next((each for each in headings if looks_numeric(row[1].get(each))), "")
        if "rating" in place:
            with blamed_on(row[0]):
                fault = f": a rating is from 0 to 5, not {rating:g}"
                reading_out = "rating_out_of_10" if 5 < rating <= 10 else None
                raise ColumnError(reading.columns.get(heading, heading), fault, reading_out)
        if heading:
            tally.add("ratings of -1, or of 0 from no votes, read as missing", row[0])
