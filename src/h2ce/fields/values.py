"""One field's value out of one cell. None means that the cell holds nothing for the field."""

import re
from collections.abc import Callable
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.fields import cells
from h2ce.fields.cells import NO_TEXT, YES, Notation, is_blank, is_id_or_url, looks_numeric
from h2ce.fields.columns import POINT_FIELDS, Column, ColumnError, Rank, unwrapped, words_in
from h2ce.fields.points import point_in

ReadCell = Callable[[Any, str, Column, Notation], Any]
_LETTER = re.compile(r"[^\W\d_]")
_YEAR = re.compile(r"(19|20)\d\d")  # Databases write the year 0000 or 9999 for never.
_ANSWERS = {"yes", "no", "true", "false"}
_NO_CATEGORY = {"node", "way", "relation", "feature", "place", "poi", "amenity", "tourism"}
_NO_CATEGORY |= {"leisure", "point_of_interest", "establishment", *_ANSWERS}
"""Kinds of record, and OpenStreetMap's groups of kinds. They tell no place from another."""
_HAS_IT = {"true", "yes", "only", "designated", "wlan", "free", "leashed"}
_PHRASES = {"wheelchair": "wheelchair accessible", "dog": "dogs allowed", "takeout": "takeaway"}
_PHRASES |= {"internet access": "wifi", "wi fi": "wifi"}
_BEFORE_A_PHRASE = "diet", "serves", "amenities", "facilities"


def _text(cell: Any, heading: str, column: Column, notation: Notation) -> str | None:
    """An id or a URL is no name, and a number is no town."""
    is_ours = column.field in ("name", "address") and column.rank <= Rank.OWN_IN_ANY_CASE
    try:
        text = cells.text_in(cell)
    except InvalidRequestError:
        if is_ours:
            raise
        return None
    if is_ours or heading == "text":
        return text if column.field == "name" or text not in NO_TEXT else None
    is_a_code = column.field in ("branch", "city") and (
        not _LETTER.search(text) or text.lower() in _ANSWERS
    )
    return None if (text := text.strip()) in NO_TEXT or is_a_code or is_id_or_url(text) else text


def _items(cell: Any, heading: str, column: Column, notation: Notation) -> list[str] | None:
    separators = ";|" if column.field == "other_names" else ",;|"  # A name may hold a comma.
    if column.rank <= Rank.OWN_IN_ANY_CASE:
        return cells.items_in(cell, separators) or None
    if not column.is_sure and isinstance(cell, list):
        cell = [item for item in cell if isinstance(item, str)]
    try:
        items = [item.rpartition(" > ")[2] for item in cells.items_in(cell, separators)]
    except InvalidRequestError:
        return None
    no_words = _NO_CATEGORY if column.field == "categories" else _ANSWERS
    words = (item for item in items if _LETTER.search(item) and item.lower() not in no_words)
    return [item for item in words if not is_id_or_url(item)] or None


def _attribute(cell: Any, heading: str, column: Column, notation: Notation) -> list[str] | None:
    """The heading is the phrase, and the cell says whether it holds, as in `diet:vegan=yes`."""
    if (word := str(cell).strip().lower()) not in _HAS_IT and not (column.is_sure and word in YES):
        return None
    phrase = " ".join(each for each in words_in(unwrapped(heading)) if each not in _BEFORE_A_PHRASE)
    return [_PHRASES.get(phrase, phrase)] if phrase else None


def _closed(cell: Any, heading: str, column: Column, notation: Notation) -> bool | None:
    """For good. A bare `closed` or a `status` must say so, since it may mean closed for now."""
    words = str(cell).strip().lower()
    is_affirmed = words in YES or ("date" in heading.lower() and bool(_YEAR.search(words)))
    return ("closed" in words and "permanent" in words) or (column.is_sure and is_affirmed) or None


def _number(cell: Any, heading: str, column: Column, notation: Notation) -> float | None:
    if isinstance(cell, list) and len(cell) == 1:  # As Elasticsearch's `fields` have it.
        [cell] = cell
    if is_blank(cell) or not (column.is_sure or looks_numeric(cell)):
        return None
    if column.factor is None and not isinstance(cell, str) | looks_numeric(cell):
        return None
    if column.factor is None and not re.search(r"[^\W\d_]\W*$", str(cell)[-40:]):
        raise ColumnError(heading, " has no unit", "distance_km")
    number = cells.number_in(cell, column, notation, heading)
    if column.field in ("rating", "review_count") and number == -(column.factor or 1):
        return None  # Exports and search engines write -1 for unknown.
    if column.field in ("lat", "lon") and not column.is_sure and abs(number) > 180:
        return None  # An `x` or a `y` that is not in degrees.
    return None if column.field == "distance_km" and number < 0 else number


def _point(cell: Any, heading: str, column: Column, notation: Notation) -> Any:
    point = None if is_blank(cell) else point_in(heading, column.field, cell)
    return None if point == (0, 0) else point


def _doubt(cell: Any, heading: str, column: Column, notation: Notation) -> None:
    field = column.field.rstrip("?")
    if point_in(heading, field, cell) if field == "point" else looks_numeric(cell):
        raise ColumnError(heading, " may or may not say where the place is", field)


READER_OF_KIND: dict[str | None, ReadCell] = {
    "text": lambda cell, *_: cells.text_in(cell),
    "list": lambda cell, *_: cells.items_in(cell) if type(cell) is list else cells.text_in(cell),
    "number": _number,
    "boolean": lambda cell, heading, *_: cells.yes_or_no(heading, cell),
    None: lambda cell, *_: None if cell == "" else cell,
}
"""For the fields of a user's format, or of a request. Text for a list is taken as joined."""
READER_OF_FIELD: dict[str, ReadCell] = (
    dict.fromkeys(["name", "branch", "address", "street", "house_number", "city"], _text)
    | dict.fromkeys(["categories", "other_names", "attributes"], _items)
    | dict.fromkeys(["rating", "review_count", "lat", "lon", "distance_km"], _number)
    | dict.fromkeys(POINT_FIELDS, _point)
    | dict.fromkeys(["lat?", "lon?", "point?", "distance_km?"], _doubt)
    | dict.fromkeys(["label", "user_lat", "user_lon", "boost"], _number)
    | {"attribute": _attribute, "closed": _closed, "query": READER_OF_KIND["text"]}
)
