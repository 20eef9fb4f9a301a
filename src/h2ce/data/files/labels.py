"""Requests whose candidates are judged: each by a `label`, or by whether it was `clicked`."""

import gc
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.data.clicks import Page, PositionBias, estimate_bias
from h2ce.data.files.pages import pages_of
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import blamed_on, note
from h2ce.data.files.requests import Request, read_requests
from h2ce.data.judgements import Amounts, Judgements
from h2ce.fields.cells import amount_in, is_blank
from h2ce.fields.columns import JUDGING_FIELDS


class LabelledRequest(NamedTuple):
    where: str
    request: Request
    judgements: Judgements

    @property
    def labels(self) -> list[float]:
        labels: list[float] = self.judgements.labels.tolist()
        return labels


class LabelledFile(NamedTuple):
    requests: list[LabelledRequest]
    bias: PositionBias | None
    """Of a click log."""


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Python would search the millions of rows of a log for cycles, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting_garbage()
def read_labelled(
    path: Path, bias: PositionBias | None = None, reading: Reading = AS_IT_IS
) -> LabelledFile:
    """A key that the model reads judges nothing. A log's `bias` is estimated, if not given."""
    found, keys = list(read_requests(path, reading)), reading.keys_of_model
    logged = set[str]().union(*(own for _, request in found for own in request.records))
    given = {key for key in logged & {*JUDGING_FIELDS} if _any_has(key, found)}
    if "label" in given or not given:
        if {"clicked", "clicks"} & given - keys:
            note(path, "its labels are read, and not its clicks; --column label= reads those")
        return LabelledFile([LabelledRequest(*own, labels_of(*own, keys)) for own in found], None)

    told_by = "clicks" if "clicks" in given - keys and "clicked" not in given else "clicked"
    if told_by == "clicks" and "views" not in keys and _any_has("views", found):
        told_by = "views"
    if taken := keys & {"shown_at", told_by}:
        raise InvalidRequestError(f"{path} has no labels, and the format reads `{min(taken)}`")
    pages = pages_of(path, found, told_by, keys)
    with blamed_on(path):
        bias = bias or estimate_bias(pages, keys)
    pages.reverse()  # Each is let go once it is judged, since a log may be large.
    judged = [_judged_by_clicks(where, pages.pop(), bias, keys) for where, _ in found]
    return LabelledFile(judged, bias)


def labels_of(where: str, request: Request, keys_of_model: Collection[str]) -> Judgements:
    labels = [amount_in(candidate.get("label")) for candidate in request.records]
    if None in labels:
        with blamed_on(where, request.rows):
            raise InvalidRequestError(
                f"candidate {labels.index(None)} needs a `label` that is a number, 0 or more. In a "
                "click log, every candidate has `shown_at` and `clicked` instead"
            )
    return Judgements(np.array(labels), _weights(where, request, keys_of_model))


def _any_has(key: str, found: list[tuple[str, Request]]) -> bool:
    return any(own.get(key) is not None for _, request in found for own in request.records)


def _judged_by_clicks(
    where: str, page: Page, bias: PositionBias, keys_of_model: Collection[str]
) -> LabelledRequest:
    """With each result once, in the order in which they were shown."""
    request, weights = page.request, _weights(where, page.request, keys_of_model)
    amounts = page.views, page.clicks, page.views * bias.examination(page.ranks)
    views, clicks, looks = (np.bincount(page.same_as, each, len(weights)) for each in amounts)
    kept = [index for index in dict.fromkeys(page.same_as[page.order].tolist()) if views[index]]
    if kept != list(range(len(weights))):
        rows = [request.rows[i] if request.rows else f"{where}: candidate {i}" for i in kept]
        candidates = [request.candidates[index] for index in kept]
        request = msgspec.structs.replace(request, candidates=candidates, rows=rows)
    views, clicks, looks, weights = np.array([views, clicks, looks, weights])[:, kept]
    judgements = Judgements(clicks / views, weights * views, looks / views)
    return LabelledRequest(where, request, judgements)


def _weights(where: str, request: Request, keys_of_model: Collection[str]) -> Amounts:
    """A request's weight multiplies its candidates'."""

    def weight(record: Mapping[str, Any], index: int | None = None) -> float:
        if "weight" not in record or "weight" in keys_of_model or is_blank(record["weight"]):
            return 1.0
        if (amount := amount_in(record["weight"])) is None:
            with blamed_on(where, request.rows):
                raise InvalidRequestError(
                    f"{'' if index is None else f'candidate {index}: '}`weight` must be a number, "
                    f"0 or more, not {str(record['weight'])[:40]!r}"
                )
        return amount

    of_request = weight(request.fields)
    return np.array([of_request * weight(own, index) for index, own in enumerate(request.records)])
