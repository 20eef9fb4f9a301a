"""Files of JSON records: JSON Lines, one record over many lines, or a list of records."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from h2ce.errors import InvalidRequestError
from h2ce.request import EncodedRequest

Record = TypeVar("Record")

_VALUE_START = re.compile(r"\S")


class Request(msgspec.Struct):
    """A request in a file. Its candidates are checked when a format reads them."""

    query: str
    candidates: list[Any]
    id: Any = None
    position: Any = None

    def encoded(self, top_k: int | None = None) -> EncodedRequest:
        return EncodedRequest.from_arguments(self.query, self.candidates, self.position, top_k)


class BadRecord(NamedTuple):
    cause: str
    id: Any = None


def read_records(path: Path, kind: type[Record]) -> Iterator[tuple[str, Record]]:
    """Yield each record after its place in the file, which later errors should quote."""
    for where, record in scan_records(path, kind):
        if isinstance(record, BadRecord):
            raise InvalidRequestError(f"{where}: {record.cause}")
        yield where, record


def scan_records(path: Path, kind: type[Record]) -> Iterator[tuple[str, Record | BadRecord]]:
    """As `read_records`, but the records after a bad one still follow, if they can be found."""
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
        except (RecursionError, ValueError) as error:
            yield f"{path}, line {line}", BadRecord(f"not valid JSON: {error}")
            if (end := text.find("\n", start)) < 0 or not _is_json_lines(text):
                return
            continue
        if isinstance(value, list):
            for place, item in enumerate(value, 1):
                yield f"{path}, item {place}", _convert(item, kind)
        else:
            yield f"{path}, line {line}", _convert(value, kind)


def _is_json_lines(text: str) -> bool:
    """JSON that runs over several lines has no whole object on its first line or on its last."""
    text = text.strip()
    for line in (text[: text.find("\n")], text[text.rfind("\n") :]):
        with suppress(RecursionError, ValueError):
            return isinstance(json.loads(line), dict)
    return False


def _convert(value: object, kind: type[Record]) -> Record | BadRecord:
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        return BadRecord(str(error), value.get("id") if isinstance(value, dict) else None)
