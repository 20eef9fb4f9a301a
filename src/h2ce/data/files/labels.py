"""Requests whose candidates carry a `label`: 0 for not relevant, and higher for better."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.records import blamed_on
from h2ce.data.files.requests import Request, read_requests


class LabelledRequest(NamedTuple):
    where: str
    request: Request
    labels: list[float]


def read_labelled(path: Path) -> Iterator[LabelledRequest]:
    for where, request in read_requests(path):
        yield LabelledRequest(where, request, labels_of(where, request))


def labels_of(where: str, request: Request) -> list[float]:
    with blamed_on(where):
        return [_label(index, each) for index, each in enumerate(request.candidates)]


def _label(index: int, candidate: object) -> float:
    label = candidate.get("label") if isinstance(candidate, dict) else None
    try:
        if label is not None and 0 <= float(label) < math.inf:
            return float(label)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidRequestError(f"candidate {index} needs a `label` that is a number, 0 or more")
