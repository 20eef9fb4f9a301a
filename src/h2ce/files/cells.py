"""Numbers and lists as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from typing import Any

from h2ce.errors import InvalidRequestError
from h2ce.files.columns import KM_IN, Column

_BLANKS = {"", "-", "–", "—", "?", "n/a", "#n/a", "na", "nan", "none", "null"}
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
NUMBER_FIELDS = {*_FACTOR_OF_SUFFIX, "label", "user_lat", "user_lon"}
_MAY_REACH_THOUSANDS = "distance_km", "review_count"


def is_blank(value: object) -> bool:
    """For a number. "None" and "NA" can be names."""
    if isinstance(value, str):
        return value.strip().lower() in _BLANKS
    return value is None or (isinstance(value, float) and math.isnan(value))


def looks_numeric(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return not isinstance(first, bool) and bool(re.match(r"[(\[\s]*[-+]?\d", str(first)))


def decimal_mark(cells: Iterable[tuple[Column, object]]) -> str | None:
    """The one that a file uses, where its cells leave no doubt."""
    marks = set()
    for column, cell in cells:
        digits = _split(cell)[0] if isinstance(cell, str) else ""
        if column.field not in _MAY_REACH_THOUSANDS or not _THOUSANDS.fullmatch(digits):
            marks.update(re.findall(r"[.,]", digits)[-1:])
    return marks.pop() if len(marks) == 1 else None


def number_in(cell: Any, column: Column, mark: str | None) -> float:
    """In our units. `mark` is the file's decimal mark, if known."""
    digits, suffix = _split(cell) if isinstance(cell, str) else (cell, "")
    own_factor = column.km_in_unit if column.field == "distance_km" else 1.0
    factor = _FACTOR_OF_SUFFIX.get(column.field, {}).get(suffix) if suffix else own_factor
    if factor is None and not suffix and digits != "":
        raise InvalidRequestError("a distance needs a unit: call it distance_km, or distance_m")
    try:
        if isinstance(digits, str):
            digits = _with_a_point(digits, column, mark, factor)
        if factor is not None and not isinstance(digits, bool) and math.isfinite(float(digits)):
            return float(digits) * factor
    except InvalidRequestError:
        raise
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidRequestError(f"{str(cell)[:40]!r} is not a number")


def pair_in(cell: Any) -> tuple[float, float]:
    found = _PAIR.fullmatch(cell.strip()) if isinstance(cell, str) else None
    try:
        first, second = map(
            float, cell if isinstance(cell, list) else found.groups() if found else ()
        )
    except (TypeError, ValueError, OverflowError):
        raise InvalidRequestError(f"{str(cell)[:40]!r} is not a point, as two numbers") from None
    return first, second


def items_in(cell: Any) -> list[str]:
    """A list, or one written out as `a, b`, `a; b`, `a|b` or `['a', 'b']`."""
    if isinstance(cell, list):
        return [str(item) for item in cell if item is not None]
    text = str(cell).strip()
    is_literal = text.startswith("[") and text.endswith("]")
    items = (item.strip() for item in re.split(r"[,;|]", text[1:-1] if is_literal else text))
    return list(filter(None, (item.strip("'\"") if is_literal else item for item in items)))


def _split(cell: str) -> tuple[str, str]:
    """The digits, and the unit after them."""
    text = _DIGIT_GAPS.sub("", " ".join(cell.lower().replace("−", "-").split()).lstrip("'"))
    found = _NUMBER.fullmatch(text)
    return (found[1], found[2].replace(" ", "")) if found else ("", "")


def _with_a_point(digits: str, column: Column, mark: str | None, factor: float | None) -> str:
    grouped = _THOUSANDS.fullmatch(digits)
    if not grouped or column.field not in _MAY_REACH_THOUSANDS:
        whole, _, fraction = digits.replace(",", ".").rpartition(".")
        if "." in whole and not _THOUSANDS.fullmatch(digits[: len(whole)]):
            raise ValueError
        return f"{whole.replace('.', '')}.{fraction}" if re.search("[.,]", digits) else digits
    if column.field == "review_count" or grouped[2] or mark not in (None, grouped[1]):
        return digits.replace(grouped[1], "")
    if mark is None and (grouped[1] == "," or factor == KM_IN["m"]):
        raise InvalidRequestError(
            f"{digits} may have a decimal mark or a thousands mark, and no other cell tells which"
        )
    return digits.replace(",", ".")
