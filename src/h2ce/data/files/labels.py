"""Requests whose candidates are judged: each by a `label`, or by whether it was `clicked`."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.data.clicks import Page, PositionBias, estimate_bias
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import blamed_on, note
from h2ce.data.files.requests import Request, read_requests
from h2ce.data.judgements import Amounts, Judgements
from h2ce.fields.cells import Notation, is_blank, number_in, yes_or_no
from h2ce.fields.columns import JUDGING_FIELDS, Column

_OF_A_LOG = {"clicked", "shown_at"}
_LOWEST_RANK = 10_000  # So that a time is not taken for one.
_OTHER_COLUMNS = (
    "; --column shown_at=HEADING reads another, and --column label=HEADING reads labels"
)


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


def read_labelled(
    path: Path, bias: PositionBias | None = None, reading: Reading = AS_IT_IS
) -> LabelledFile:
    """A key that the model reads judges nothing. A log's `bias` is estimated, if not given."""
    found, keys_of_model = list(read_requests(path, reading)), reading.keys_of_model
    candidates = (own for each in found for _, own in _candidates(*each))
    given = {key for own in candidates for key in JUDGING_FIELDS if own.get(key) is not None}
    if "label" in given or not given:
        if "clicked" in given - keys_of_model:
            note(path, "its labels are read, and not its clicks; --column label= reads those")
        judged = (LabelledRequest(*each, labels_of(*each, keys_of_model)) for each in found)
        return LabelledFile(list(judged), None)

    if taken := _OF_A_LOG.intersection(keys_of_model):
        raise InvalidRequestError(f"{path} has no labels, and the format reads `{min(taken)}`")
    top = 0 if all(map(_counts_from_0, found)) else 1
    pages = [_page(*each, top) for each in found]
    if not any(page.clicks.any() for page in pages):
        raise InvalidRequestError(
            f"{path} has no result that was `clicked`; --column clicked=HEADING reads another key"
        )
    bias, requests = bias or estimate_bias(pages, keys_of_model), []
    for (where, request), page in zip(found, pages, strict=True):
        weights = _weights(where, request, keys_of_model)
        judgements = Judgements(page.clicks, weights, bias.examination(page.ranks))
        requests.append(LabelledRequest(where, request, judgements))
    return LabelledFile(requests, bias)


def labels_of(where: str, request: Request, keys_of_model: Collection[str]) -> Judgements:
    labels = []
    for own_place, candidate in _candidates(where, request):
        if (label := _amount(candidate.get("label"))) is None:
            raise InvalidRequestError(
                f"{own_place} needs a `label` that is a number, 0 or more. In a click log, every "
                "candidate has `shown_at` and `clicked` instead"
            )
        labels.append(label)
    return Judgements(np.array(labels), _weights(where, request, keys_of_model))


def _counts_from_0(found: tuple[str, Request]) -> bool:
    ranks = [_amount(candidate.get("shown_at")) for _, candidate in _candidates(*found)]
    return not ranks or (0 in ranks and (1 in ranks or len(ranks) == 1))


def _page(where: str, request: Request, top: int) -> Page:
    clicks: dict[int, bool] = {}
    for own_place, candidate in _candidates(where, request):
        rank = _amount(given := candidate.get("shown_at"))
        if rank is None or rank % 1 or not top <= rank <= _LOWEST_RANK:
            found = _OTHER_COLUMNS if given is None else ""
            raise InvalidRequestError(
                f"{own_place} needs a `shown_at` that is its rank on the page, from 1"
                + (found or f", not {str(given)[:40]!r}")
            )
        if rank in clicks:
            raise InvalidRequestError(
                f"{own_place} is shown at {rank:g}, and so is another; each page needs a request, "
                "or in a table a `query_id`, of its own"
            )
        with blamed_on(own_place):
            clicks[int(rank)] = bool(yes_or_no("clicked", candidate.get("clicked")))
    return Page(
        request, np.array(list(clicks), int) + 1 - top, np.array(list(clicks.values()), float)
    )


def _weights(where: str, request: Request, keys_of_model: Collection[str]) -> Amounts:
    """A request's weight multiplies its candidates'."""

    def weight(own_place: str, record: Mapping[str, Any]) -> float:
        if "weight" in keys_of_model or is_blank(given := record.get("weight")):
            return 1.0
        if (amount := _amount(given)) is None:
            raise InvalidRequestError(
                f"{own_place}: `weight` must be a number, 0 or more, not {str(given)[:40]!r}"
            )
        return amount

    of_request = weight(where, request.fields)
    return np.array([of_request * weight(*each) for each in _candidates(where, request)])


def _candidates(where: str, request: Request) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for index, candidate in enumerate(request.candidates):
        own_place = request.rows[index] if request.rows else f"{where}: candidate {index}"
        yield own_place, candidate if isinstance(candidate, dict) else {}


def _amount(value: Any) -> float | None:
    try:
        is_written = isinstance(value, str)
        amount = number_in(value, Column("label"), Notation()) if is_written else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None
