"""Requests whose candidates carry a `label`: 0 for not relevant, and higher for better."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from h2ce.errors import InvalidRequestError
from h2ce.json_files import Request, read_records


class LabelledRequest(NamedTuple):
    where: str
    request: Request
    labels: list[float]
    fields: dict[str, Any]
    """The whole record, with the keys that ranking ignores, such as `intent`."""


def read_labelled(path: Path) -> Iterator[LabelledRequest]:
    for where, fields in read_records(path, dict[str, Any]):
        with blamed_on(where):
            request = msgspec.convert(fields, Request, strict=False)
            labels = [_label(index, each) for index, each in enumerate(request.candidates)]
        yield LabelledRequest(where, request, labels, fields)


@contextmanager
def blamed_on(where: str) -> Iterator[None]:
    try:
        yield
    except (InvalidRequestError, msgspec.ValidationError) as error:
        raise InvalidRequestError(f"{where}: {error}") from None


def _label(index: int, candidate: object) -> float:
    label = candidate.get("label") if isinstance(candidate, dict) else None
    try:
        if label is not None and 0 <= float(label) < math.inf:
            return float(label)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidRequestError(f"candidate {index} needs a `label` that is a number, 0 or more")
