"""Numbers, text and lists as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.columns import KM_IN, Column, ColumnError, Rank, column_of

NO_TEXT = {"", "-", "–", "—", "n/a", "N/A", "#N/A", "null", "NULL", "NaN", "nan", "\\N"}
"""Fewer than for a number, since "None" and "NA" can be names."""
_NO_NUMBER = {each.lower() for each in NO_TEXT} | {"?", "na", "none", "k.a.", "n.a.", "n/d"}
_NO_NUMBER |= {"unknown", "unrated", "not rated", "no rating"}
YES, _NO = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_PLAIN = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?")
"""Three decimals may be a group of thousands."""
_NUMBER = re.compile(r"([-+]?[\d.,]*\d(?:e[-+]?\d+)?)\.? ?(.*)")
_DIGIT_GAPS = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_ID_OR_URL = re.compile(
    r"(\w+://|www\.)\S+|[a-z]+/(?=[\w-]*\d|[\w-]{16})[\w-]+|\d{5,}|Q\d{3,}|(?=(\D*\d){3})[\w:-]{20,}",
    re.ASCII,
)
_FACTOR_OF_SUFFIX = {
    "distance_km": KM_IN,
    "rating": dict.fromkeys(["/5", "stars", "star", "★"], 1.0) | {"/10": 0.5},
    "review_count": {"reviews": 1.0, "review": 1.0, "+": 1.0, "k": 1000.0},
    "lat": {"°": 1.0, "n": 1.0, "°n": 1.0, "s": -1.0, "°s": -1.0},
    "lon": {"°": 1.0, "e": 1.0, "°e": 1.0, "w": -1.0, "°w": -1.0},
}
_LONGEST_NUMBER = _LONGEST_ID = 200
_SMALL_NUMBERS = "rating", "lat", "lon", "label", "user_lat", "user_lon"
_LABEL, _COUNT = Column("label"), Column("review_count")


class Notation:
    """The decimal marks that a file's rows use. They are looked at only for a cell in doubt."""

    def __init__(self, rows: Callable[[], Iterable[Mapping[str, Any]]] = tuple) -> None:
        self._rows = rows
        self._marks: dict[str | None, str | None] = {}

    def marks_thousands(self, heading: str, mark: str, column: Column, factor: float) -> bool:
        """Whether the mark in a number such as 1,250 does. Its own column is the best guide.

        Other columns may have been pasted from elsewhere, so they count only where they confirm
        the likelier reading of a distance: a fraction for kilometres, and thousands for metres.
        """
        if own := self._decimal_mark(heading):
            return mark != own
        of_others = self._decimal_mark(None) if column.field == "distance_km" else None
        if factor < 1 and of_others not in (None, mark):
            return True
        if factor >= 1 and mark == (of_others or "."):
            return False
        raise InvalidRequestError(
            f"'{mark}' may be a decimal mark or a thousands mark, and no other cell tells which"
        )

    def _decimal_mark(self, heading: str | None) -> str | None:
        """Of one column, or of all those whose numbers never reach a thousand."""
        if heading not in self._marks:
            marks = set()
            for key, cell in (item for row in self._rows() for item in row.items()):
                is_small = (column := column_of(key)) and column.field in _SMALL_NUMBERS
                if isinstance(cell, str) and (key == heading if heading else is_small):
                    digits = _split(cell)[0]
                    if is_small or not _THOUSANDS.fullmatch(digits):
                        marks.update(re.findall(r"[.,]", digits)[-1:])
            self._marks[heading] = marks.pop() if len(marks) == 1 else None
        return self._marks[heading]


def is_blank(value: object) -> bool:
    """For a number."""
    if isinstance(value, str):
        return value.strip().lower() in _NO_NUMBER
    return value is None or (isinstance(value, float) and math.isnan(value))


def yes_or_no(key: str, value: object) -> bool | None:
    """None for no value."""
    if is_blank(value):
        return None
    if (word := str(value).strip().lower()) not in YES and word not in _NO:
        raise ColumnError(key, f" must be true or false, not {str(value)[:40]!r}")
    return word in YES


def is_id_or_url(text: str) -> bool:
    return " " not in text and bool(_ID_OR_URL.fullmatch(text[:_LONGEST_ID]))


def looks_numeric(value: object) -> bool:
    """A number, with at most a unit. "12 Main Street" is not."""
    if not isinstance(value, str):
        return isinstance(value, int | float) and not isinstance(value, bool)
    digits, suffix = _split(value.strip("()"))
    return bool(digits) and (not suffix or any(suffix in s for s in _FACTOR_OF_SUFFIX.values()))


def number_in(cell: Any, column: Column, notation: Notation, heading: str = "") -> float:
    """In our units."""
    digits, factor = cell, column.factor
    if isinstance(cell, str) and not _PLAIN.fullmatch(cell):
        # Accountants write a minus as brackets, and maps put a count of reviews in them.
        digits, suffix = _split(cell.strip("()") if column.field == "review_count" else cell)
        factor = _FACTOR_OF_SUFFIX.get(column.field, {}).get(suffix) if suffix else factor
        digits = factor and _plain_digits(digits, column, notation, heading, factor)
    try:
        number = math.nan if factor is None or isinstance(cell, bool) else float(digits) * factor
    except (TypeError, ValueError):
        number = math.nan
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise InvalidRequestError(
            "a number must be finite" if math.isinf(number) else f"{shown(cell)} is not a number"
        )
    if column.field == "review_count" and abs(number - round(number)) < 1e-6:
        return round(number)
    if column.field == "review_count" and column.rank != Rank.OWN:
        raise InvalidRequestError(f"{number:g} is no count of reviews; is this column the rating?")
    return number


def amount_in(cell: Any, is_count: bool = False) -> float | None:
    """A label, a weight, a rank or a count: a finite number, 0 or more. None for anything else."""
    if cell is None:
        return None
    try:
        is_written = isinstance(cell, str) and not cell.isdecimal()
        column = _COUNT if is_count else _LABEL
        amount = number_in(cell, column, Notation()) if is_written else float(cell)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None


def id_in(cell: Any) -> str | None:
    """As text, since one file may have 12 where another has "12", or pandas has written 12.0."""
    return None if cell is None else str(cell).strip().removesuffix(".0")


def text_in(cell: Any) -> str:
    """A name may be a number, and an address a list of lines."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list) and all(isinstance(line, str) for line in cell):
        return ", ".join(cell)
    if looks_numeric(cell):
        return str(cell)
    raise InvalidRequestError(f"{shown(cell)} is not text")


def items_in(cell: Any, separators: str = ",;|") -> list[str]:
    """A list, or one written out as `a, b`, `a; b`, `a|b`, `['a', 'b']` or `{a,b}`."""
    if isinstance(cell, list):
        return [_item(each) for each in cell if each is not None]
    text = text_in(cell).strip()
    if text.isidentifier():
        items = [text]
    elif text[:1] + text[-1:] in ("[]", "{}"):
        items = [item.strip().strip("'\"") for item in text[1:-1].split(",")]
    else:
        items = [item.strip() for item in re.split(f"[{separators}]", text)]
    return [item for item in items if item not in NO_TEXT]


def shown(cell: object) -> str:
    return repr(cell[:40]) if isinstance(cell, str) else repr(cell)[:40]


def _item(value: object) -> str:
    """Some APIs give each item as an object, and Parquet gives a map as pairs."""
    if isinstance(value, dict):
        words = next(filter(None, map(value.get, ("title", "name", "label", "alias"))), None)
        if words is None:
            raise InvalidRequestError("an item must be text, or have a `name` or a `title`")
        return text_in(words)
    if isinstance(value, int | float):
        raise InvalidRequestError(f"an item must be text, not {shown(value)}")
    return text_in(value[1] if isinstance(value, list | tuple) and len(value) == 2 else value)


def _split(cell: str) -> tuple[str, str]:
    """The digits, and the unit after them."""
    if len(cell) > _LONGEST_NUMBER:
        return "", ""
    plain = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    text = _DIGIT_GAPS.sub("", " ".join(plain.split()).lstrip("'"))
    found = _NUMBER.fullmatch(text)
    return (found[1], found[2].replace(" ", "")) if found else ("", "")


def _plain_digits(
    digits: str, column: Column, notation: Notation, heading: str, factor: float
) -> str:
    """With no thousands marks, and a point for any decimal mark."""
    if grouped := _THOUSANDS.fullmatch(digits):
        mark, is_repeated = grouped[1], bool(grouped[2])
        is_whole = is_repeated or (column.field == "review_count" and factor == 1)
        is_in_doubt = column.field not in (*_SMALL_NUMBERS, "review_count")
        if is_whole or (is_in_doubt and notation.marks_thousands(heading, mark, column, factor)):
            return digits.replace(mark, "")
    last_mark = max(map(digits.rfind, ".,"))
    if _THOUSANDS.fullmatch(whole := digits[: max(0, last_mark)]):
        digits = re.sub("[.,]", "", whole) + digits[last_mark:]
    return digits.replace(",", ".")
