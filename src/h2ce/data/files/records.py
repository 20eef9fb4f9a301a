"""Files of JSON values: JSON Lines, one value over many lines, or a list of them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import INSPECT, Reading
from h2ce.fields.columns import ColumnError
from h2ce.terminal.progress import console
from h2ce.terminal.tables import printable

Row = tuple[str, dict[str, Any]]
"""A record after its place in the file, which errors quote."""

# Joined files hold more byte-order marks, RFC 8142 adds \x1e, and a chat adds fences.
_BETWEEN_VALUES = re.compile(r"(?:[\s\ufeff\x1e]+|```\w*)*")
_MOST_LINES = 20


class BadRecord(NamedTuple):
    cause: str
    id: Any = None


Scanned = tuple[str, dict[str, Any] | BadRecord]


def note(path: Path | str, words: str) -> None:
    console.print(printable(f"{path}: {words}"))


class Tally:
    """Counts of the records that were left out or read otherwise, each printed as one line."""

    def __init__(self, path: Path) -> None:
        self._path, self._counts, self._firsts = path, Counter[str](), dict[str, str]()

    def add(self, what: str, where: str) -> None:
        self._counts[what] += 1
        self._firsts.setdefault(what, where)

    def print(self) -> None:
        for what, count in self._counts.most_common(_MOST_LINES):
            first = self._firsts[what].removeprefix(f"{self._path}, ")
            note(self._path, f"{what}: {count:,}, first at {first}")


def located(error: Exception, where: str | Path, rows: Sequence[str]) -> str:
    """In a table, each of a request's candidates has one of the `rows`, and is named by that."""
    if rows and (candidate := re.match(r"candidate (\d+)(.*)", str(error), re.DOTALL)):
        return f"{rows[int(candidate[1])]}{candidate[2]}"
    return f"{where}: {error}"


@contextmanager
def blamed_on(where: str | Path, rows: Sequence[str] = ()) -> Iterator[None]:
    try:
        yield
    except ColumnError as error:
        raise InvalidRequestError(printable(f"{where}: {error.with_flags}{INSPECT}")) from None
    except (InvalidRequestError, msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRequestError(printable(located(error, where, rows))) from None


def scan_json(path: Path, reading: Reading) -> Iterator[Scanned]:
    """The records after a bad one still follow, if they can be found."""
    lines, name = reading.lines_of(path), str(path)
    for number, line in enumerate(lines, 1):
        try:
            value = _decoded(line) if line.strip() else []
        except (RecursionError, ValueError):  # A log may be too large to hold, so this comes last.
            yield from _scan_text(path, "".join(["\n" * (number - 1), line, *lines]))
        else:
            yield from _records_in(value, name, number)


def _decoded(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except ValueError:  # The slower parser also reads the NaN that pandas writes.
        return json.loads(line)


def _scan_text(path: Path, text: str) -> Iterator[Scanned]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (found := _BETWEEN_VALUES.match(text, end)) and found.end() < len(text):
        line += text.count("\n", start, found.end())
        start = found.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            yield f"{path}, line {line}", BadRecord(f"not valid JSON: {error}")
            if (end := text.find("\n", start)) < 0 or not _is_json_lines(text):
                return
            continue
        yield from _records_in(value, str(path), line)


def _records_in(value: object, file: str, line: int) -> Iterator[Scanned]:
    if isinstance(value, list):
        for place, item in enumerate(value, 1):
            yield f"{file}, item {place}", _as_record(item)
    else:
        yield f"{file}, line {line}", _as_record(value)


def _as_record(value: object) -> dict[str, Any] | BadRecord:
    return value if isinstance(value, dict) else BadRecord("expected a JSON object")


def _is_json_lines(text: str) -> bool:
    """JSON that runs over several lines has no whole object on its first line or on its last."""
    text = text.strip()
    for line in (text[: text.find("\n")], text[text.rfind("\n") :]):
        with suppress(RecursionError, ValueError):
            return isinstance(json.loads(line), dict)
    return False
