"""How much less a result is looked at, the further down the page it is.

This is the position-based model: a result is clicked if it is looked at and it is relevant, and the
first depends on its rank alone. The chance of a look is taken to be rank ** -exponent.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from h2ce.data.files.requests import Request
from h2ce.data.judgements import Amounts
from h2ce.fields.columns import words_in
from h2ce.pipeline.formats.schema import DISTANCE_KEY

_USUAL_EXPONENT = 1.0
_STEEPEST, _HALVINGS = 3.0, 16
_WIDEST_ERROR = 0.15
_OF_AVAILABILITY = {"open", "closed", "available", "stock"}
"""Other keys that the model does not read may tell what the user did, as `viewed` and `booked` do.
Showings that were grouped by those would seem to have no bias."""


class Page(NamedTuple):
    request: Request
    ranks: NDArray[np.int_]
    clicks: Amounts


class PositionBias(msgspec.Struct, frozen=True):
    exponent: float
    basis: str = "as given"

    def examination(self, ranks: NDArray[np.int_]) -> Amounts:
        chances: Amounts = ranks.astype(float) ** -self.exponent
        return chances

    def __str__(self) -> str:
        return f"Clicks are corrected for a position bias of {self.exponent:g}, {self.basis}."


def estimate_bias(pages: Sequence[Page], keys_of_model: Collection[str]) -> PositionBias:
    """From results that one query showed at several ranks, whose relevance then cancels out."""
    log_ranks = np.log(np.concatenate([page.ranks for page in pages]))
    clicks = np.concatenate([page.clicks for page in pages])
    logged = {key for page in pages for place in page.request.candidates for key in place}
    states = (key for key in logged if _OF_AVAILABILITY.intersection(words_in(key)))
    keys = sorted({"id", "name", *keys_of_model, *states} - {"lat", "lon"})
    results = _numbered(result for page in pages for result in _results(page, keys))
    exponent, error = _fit(results, log_ranks, clicks)
    if error <= _WIDEST_ERROR:
        return PositionBias(exponent, f"estimated to ±{2 * error:.2f} from results that moved")
    # Better results are shown first, so clicks fall off at least as steeply as looks do.
    of_page = np.repeat(np.arange(len(pages)), [len(page.ranks) for page in pages])
    return PositionBias(
        min(_USUAL_EXPONENT, _fit(of_page, log_ranks, clicks)[0]),
        "assumed, since too few results were shown at several ranks; --position-bias sets it",
    )


def _results(page: Page, keys: Sequence[str]) -> Iterator[Hashable]:
    """Equal for a place that is as relevant each time: for one query, from about as far away, and
    with the same fields. One that moves down because it has closed says nothing of the bias.
    """
    request = page.request
    where = request.position and tuple(round(degrees, 3) for degrees in request.position)
    asked = " ".join(request.query.casefold().split()), where
    for place in request.candidates:
        yield asked, repr([_roughly(key, place.get(key)) for key in keys])


def _roughly(key: str, value: object) -> object:
    if key == "id" or not isinstance(value, float | int) or not 0 <= value < 1e15:
        return value
    return round(2 * math.log2(value + 0.1)) if key == DISTANCE_KEY else f"{value:.2g}"


def _numbered(keys: Iterable[Hashable]) -> NDArray[np.int_]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def _fit(groups: NDArray[np.int_], log_ranks: Amounts, clicks: Amounts) -> tuple[float, float]:
    """The exponent under which each group's clicks most likely fall on the ranks that they did,
    and its standard error. This is the conditional likelihood of Aslanyan and Porwal (2019).
    """
    counts, (low, high) = np.bincount(groups, clicks), (0.0, _STEEPEST)
    for _ in range(_HALVINGS):
        looks = np.exp(-(exponent := (low + high) / 2) * log_ranks)
        shares = looks / np.bincount(groups, looks)[groups]
        mean, square = (
            np.bincount(groups, shares * log_ranks**power, len(counts)) for power in (1, 2)
        )
        is_too_flat = counts @ mean > clicks @ log_ranks
        low, high = (exponent, high) if is_too_flat else (low, exponent)
    information = float(counts @ (square - mean**2))
    return round(exponent, 2), 1 / math.sqrt(max(information, 1e-9))
