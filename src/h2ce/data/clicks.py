"""How much less a result is looked at, the further down the page it is.

This is the position-based model: a result is clicked if it is looked at and it is relevant, and the
first depends on its rank alone. The chance of a look is taken to be rank ** -exponent.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from h2ce.api.geo import Origin, split_position
from h2ce.data.files.requests import Request
from h2ce.data.judgements import Amounts
from h2ce.fields.columns import is_of_availability
from h2ce.pipeline.formats.schema import DISTANCE_KEY

_USUAL_EXPONENT = 1.0
_STEEPEST, _HALVINGS = 3.0, 16
_WIDEST_ERROR, _CLOSE_ENOUGH = 0.15, 0.05
_FIRST_PAGES = 20_000


class Page(NamedTuple):
    """Each array has a value for each of the request's candidates."""

    request: Request
    ranks: NDArray[np.int_]
    clicks: Amounts
    views: Amounts
    same_as: NDArray[np.int_]
    """The first candidate that is the same result."""
    order: NDArray[np.int_]
    """The candidates as they were shown."""
    is_shuffled: bool


class PositionBias(msgspec.Struct, frozen=True):
    exponent: float
    basis: str = "as given"

    def examination(self, ranks: NDArray[np.int_]) -> Amounts:
        chances: Amounts = ranks.astype(float) ** -self.exponent
        return chances

    def __str__(self) -> str:
        return f"Clicks are corrected for a position bias of {self.exponent:g}, {self.basis}."


def estimate_bias(pages: Sequence[Page], keys_of_model: Collection[str]) -> PositionBias:
    """From groups of showings in which the rank says nothing of relevance.

    One such group is a shuffled page. Another is one result at several ranks, which rests on
    more assumptions, and so counts only where the shuffled pages are too few.
    """
    shuffled = [page for page in pages if page.is_shuffled]
    others = [page for page in pages if not page.is_shuffled]
    (exponent, error), used = _fit(shuffled), 0
    while error > _CLOSE_ENOUGH and used < len(others):  # A large log is seldom needed whole.
        used = max(_FIRST_PAGES, 4 * used)
        exponent, error = _fit(shuffled, others[:used], keys_of_model)
    if error <= _WIDEST_ERROR:
        sources = ["shuffled pages"] * bool(shuffled) + ["results that moved"] * bool(used)
        return PositionBias(exponent, f"estimated to ±{2 * error:.2f} from {' and '.join(sources)}")
    # Better results are shown first, so clicks fall off at least as steeply as looks do.
    return PositionBias(
        min(_USUAL_EXPONENT, _fit(pages)[0]),
        "assumed, since too few results were shuffled or moved; --position-bias sets it",
    )


def _results(pages: Sequence[Page], keys_of_model: Collection[str]) -> Iterator[int]:
    """Equal for a place that is as relevant each time: for one query, from about as far away, and
    with the same fields. One that moves down because it has closed says nothing of the bias.
    """
    # Other keys that the model does not read may tell what the user did, as `viewed` and `booked`
    # do. Showings that were grouped by those would seem to have no bias.
    logged = set[str]().union(*(place for page in pages for place in page.request.records))
    states = filter(is_of_availability, logged)
    keys = {"id", "name", "lat", "lon", *keys_of_model, *states} - {DISTANCE_KEY}
    for page in pages:
        words, written = split_position(page.request.query)
        query, origin = " ".join(words.casefold().split()), Origin(page.request.position, written)
        for place in page.request.records:
            fields = [_roughly(key, place[key]) for key in keys if key in place]
            yield hash((query, _how_far(place, origin), *fields))


def _how_far(place: dict[str, Any], origin: Origin) -> object:
    """In steps of two fifths. Where it is unknown, only users at about one spot are alike."""
    km = place.get(DISTANCE_KEY)
    km = origin.distance_km(place.get("lat"), place.get("lon")) if km is None else km
    if isinstance(km, float | int) and km >= 0:
        return str(round(2 * math.log2(km + 0.1)))  # As numbers, -1 and -2 have one hash.
    return tuple(round(degrees, 3) for degrees in origin.explicit or ()), origin.written


def _roughly(key: str, value: object) -> object:
    if key in ("id", "lat", "lon") or not isinstance(value, float | int) or not 0 <= value < 1e15:
        return str(value) if isinstance(value, list | dict) else value
    return f"{value:.2g}"


def _fit(
    by_page: Sequence[Page], by_result: Sequence[Page] = (), keys_of_model: Collection[str] = ()
) -> tuple[float, float]:
    """The exponent under which each group's clicks most likely fall on the ranks that they did,
    and its standard error. This is the conditional likelihood of Aslanyan and Porwal (2019).
    """
    if not (pages := [*by_page, *by_result]):
        return _USUAL_EXPONENT, math.inf
    numbers = (number for number, page in enumerate(by_page) for _ in page.ranks)
    keys = np.fromiter(chain(numbers, _results(by_result, keys_of_model)), np.int64)
    ranks, clicks, views = np.concatenate([(p.ranks, p.clicks, p.views) for p in pages], axis=1)
    groups, log_ranks = np.unique(keys, return_inverse=True)[1], np.log(ranks)
    counts, (low, high) = np.bincount(groups, clicks), (0.0, _STEEPEST)
    for _ in range(_HALVINGS):
        looks = views * np.exp(-(exponent := (low + high) / 2) * log_ranks)
        shares = looks / np.maximum(np.bincount(groups, looks), 1e-300)[groups]
        mean, square = (np.bincount(groups, shares * log_ranks**power) for power in (1, 2))
        is_too_flat = counts @ mean > clicks @ log_ranks
        low, high = (exponent, high) if is_too_flat else (low, exponent)
    information = float(counts @ (square - mean**2))
    return round(exponent, 2), 1 / math.sqrt(max(information, 1e-9))
