"""Files of JSON records: JSON Lines, one record over many lines, or a list of records."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from h2ce.errors import InvalidRequestError
from h2ce.request import EncodedRequest, Position

Record = TypeVar("Record")

_VALUE_START = re.compile(r"\S")


class Request(msgspec.Struct):
    """A request in a file. Its candidates are checked when a format reads them."""

    query: str
    candidates: list[Any]
    id: Any = None
    position: Position | None = None

    def encoded(self) -> EncodedRequest:
        return EncodedRequest.from_arguments(self.query, self.candidates, self.position)


def read_records(path: Path, kind: type[Record]) -> Iterator[tuple[str, Record]]:
    """Yield each record after its place in the file, which later errors should quote."""
    for where, value in _read_values(path):
        try:
            yield where, msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InvalidRequestError(f"{where}: {error}") from None


def _read_values(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequestError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"{path}, line {error.lineno}, column {error.colno}"
            raise InvalidRequestError(f"{where}: not valid JSON: {error.msg}") from None
        except (RecursionError, ValueError) as error:
            raise InvalidRequestError(f"{path}, line {line}: not valid JSON: {error}") from None
        if isinstance(value, list):
            yield from ((f"{path}, item {place}", item) for place, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value
