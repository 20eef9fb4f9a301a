"""Numbers and lists as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.columns import KM_IN, Column

_BLANKS = {"", "-", "–", "—", "?", "n/a", "#n/a", "na", "nan", "none", "null"}
_BLANKS |= {"unknown", "unrated", "not rated", "no rating", "k.a.", "n.a.", "n/d", "\\n"}
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NUMBER = re.compile(r"\(?([-+]?[\d.,]*\d(?:e[-+]?\d+)?)\.?\)? ?(.*)")
_DIGIT_GAPS = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_PAIR = re.compile(r"(?i)(?:point ?)?[(\[]?\s*([-+]?[\d.]+)[,;\s]+([-+]?[\d.]+)\s*[)\]]?")
_FACTOR_OF_SUFFIX = {
    "distance_km": KM_IN,
    "rating": dict.fromkeys(["/5", "stars", "star", "★"], 1.0) | {"/10": 0.5},
    "review_count": {"reviews": 1.0, "review": 1.0, "+": 1.0, "k": 1000.0},
    "lat": {"°": 1.0, "n": 1.0, "°n": 1.0, "s": -1.0, "°s": -1.0},
    "lon": {"°": 1.0, "e": 1.0, "°e": 1.0, "w": -1.0, "°w": -1.0},
}
_LONGEST_NUMBER = 64
OWN_NUMBER = Column("own_number", True)
"""Any that a user's format adds."""
NUMBER_FIELDS = {*_FACTOR_OF_SUFFIX, "label", "user_lat", "user_lon", OWN_NUMBER.field}
_OF_ANY_SIZE = "distance_km", OWN_NUMBER.field
_MAY_REACH_THOUSANDS = *_OF_ANY_SIZE, "review_count"


def is_blank(value: object) -> bool:
    """For a number. "None" and "NA" can be names."""
    if isinstance(value, str):
        return value.strip().lower() in _BLANKS
    return value is None or (isinstance(value, float) and math.isnan(value))


def looks_numeric(value: object) -> bool:
    """A number, with at most a unit, or a pair of them. "12 Main Street" is not."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, str):
        return isinstance(first, int | float) and not isinstance(first, bool)
    digits, suffix = _split(first)
    is_unit = not suffix or any(suffix in known for known in _FACTOR_OF_SUFFIX.values())
    return bool(digits and is_unit) or bool(_PAIR.fullmatch(first.strip()[:_LONGEST_NUMBER]))


class Notation(NamedTuple):
    """The decimal marks that a file uses, where its cells leave no doubt."""

    of_any_size: str | None = None
    of_others: str | None = None

    @classmethod
    def of(cls, cells: Iterable[tuple[Column, object]]) -> Self:
        marks: tuple[set[str], set[str]] = set(), set()
        for column, cell in cells:
            is_written = isinstance(cell, str) and column.field in NUMBER_FIELDS
            digits = _split(str(cell))[0] if is_written else ""
            if column.field not in _MAY_REACH_THOUSANDS or not _THOUSANDS.fullmatch(digits):
                marks[column.field not in _OF_ANY_SIZE].update(re.findall(r"[.,]", digits)[-1:])
        return cls(*(found.pop() if len(found) == 1 else None for found in marks))

    def marks_thousands(self, mark: str, in_metres: bool) -> bool:
        """Whether the mark in a number such as 1,250 does. Its own column is the best guide.

        Other columns may have been pasted from elsewhere, so they count only where they confirm
        the likelier reading: a fraction for kilometres, and thousands for metres.
        """
        if self.of_any_size:
            return mark != self.of_any_size
        if in_metres and self.of_others not in (None, mark):
            return True
        if not in_metres and mark == (self.of_others or "."):
            return False
        raise InvalidRequestError(
            f"'{mark}' may be a decimal mark or a thousands mark, and no other cell tells which"
        )


def number_in(cell: Any, column: Column, notation: Notation) -> float:
    """In our units."""
    digits, suffix = _split(cell) if isinstance(cell, str) else (cell, "")
    factor = _FACTOR_OF_SUFFIX.get(column.field, {}).get(suffix) if suffix else column.factor
    if factor and isinstance(digits, str):
        digits = _plain_digits(digits, column, notation, factor)
    try:
        number = math.nan if factor is None or isinstance(digits, bool) else float(digits) * factor
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidRequestError(f"{str(cell)[:40]!r} is not a number")
    if column.field == "review_count" and abs(number - round(number)) > 1e-6:
        raise InvalidRequestError(f"{number:g} is no count of reviews; is this column the rating?")
    return round(number) if column.field == "review_count" else number


def items_in(cell: Any) -> list[str]:
    """A list, or one written out as `a, b`, `a; b`, `a|b` or `['a', 'b']`."""
    if isinstance(cell, list):
        return [_item(each) for each in cell if each is not None]
    text = str(cell).strip()
    if text.lower() in ("n/a", "#n/a", "-"):
        return []
    is_literal = text.startswith("[") and text.endswith("]")
    items = (item.strip() for item in re.split(r"[,;|]", text[1:-1] if is_literal else text))
    return list(filter(None, (item.strip("'\"") if is_literal else item for item in items)))


def _item(value: object) -> str:
    """Some APIs give each category as an object."""
    if not isinstance(value, dict):
        return str(value)
    if words := next(filter(None, map(value.get, ("title", "name", "label", "alias"))), None):
        return str(words)
    raise InvalidRequestError("a category must be text, or an object with a `name` or a `title`")


def _split(cell: str) -> tuple[str, str]:
    """The digits, and the unit after them."""
    if len(cell) > _LONGEST_NUMBER:
        return "", ""
    if _PLAIN.fullmatch(cell):
        return cell, ""
    plain = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    text = _DIGIT_GAPS.sub("", " ".join(plain.split()).lstrip("'"))
    found = _NUMBER.fullmatch(text)
    return (found[1], found[2].replace(" ", "")) if found else ("", "")


def _plain_digits(digits: str, column: Column, notation: Notation, factor: float) -> str:
    """With no thousands marks, and a point for any decimal mark."""
    if grouped := _THOUSANDS.fullmatch(digits):
        mark, is_repeated = grouped[1], bool(grouped[2])
        is_whole = is_repeated or (column.field == "review_count" and factor == 1)
        if is_whole or (
            column.field in _OF_ANY_SIZE and notation.marks_thousands(mark, factor < 1)
        ):
            return digits.replace(mark, "")
    last_mark = max(map(digits.rfind, ".,"))
    if _THOUSANDS.fullmatch(whole := digits[: max(0, last_mark)]):
        digits = re.sub("[.,]", "", whole) + digits[last_mark:]
    return digits.replace(",", ".")
