"""How much less a result is looked at, the further down the page it is.

This is the position-based model: a result is clicked if it is looked at and it is relevant, and the
first depends on its rank alone. The chance of a look is taken to be rank ** -exponent.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from h2ce.data.files.requests import Request
from h2ce.data.judgements import Amounts

_USUAL_EXPONENT = 1.0
_STEEPEST, _HALVINGS = 3.0, 16
_WIDEST_ERROR = 0.15
_NOT_OF_THE_PLACE = {"clicked", "shown_at", "weight", "score", "rank", "position"}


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


def estimate_bias(pages: Sequence[Page]) -> PositionBias:
    """From results that one query showed at several ranks, whose relevance then cancels out."""
    log_ranks = np.log(np.concatenate([page.ranks for page in pages]))
    clicks = np.concatenate([page.clicks for page in pages])
    exponent, error = _fit(
        _numbered(r for page in pages for r in _results(page)), log_ranks, clicks
    )
    if error <= _WIDEST_ERROR:
        return PositionBias(exponent, f"estimated to ±{2 * error:.2f} from results that moved")
    # Better results are shown first, so clicks fall off at least as steeply as looks do.
    of_page = np.repeat(np.arange(len(pages)), [len(page.ranks) for page in pages])
    return PositionBias(
        min(_USUAL_EXPONENT, _fit(of_page, log_ranks, clicks)[0]),
        "assumed, since too few results were shown at several ranks; --position-bias sets it",
    )


def _results(page: Page) -> Iterator[Hashable]:
    """Equal for a place that is as relevant each time: for one query, from about as far away."""
    request = page.request
    asked = " ".join(request.query.casefold().split()), _roughly(request.position)
    for place in request.candidates:
        km = place.get("distance_km")
        band = (
            round(2 * math.log2(km + 0.1))
            if isinstance(km, float | int) and 0 <= km < 1e5
            else None
        )
        if (name := place.get("id")) is None:
            name = [
                each
                for each in place.items()
                if each[0] not in _NOT_OF_THE_PLACE and "dist" not in each[0]
            ]
        yield asked, band, repr(name)


def _roughly(position: Any) -> Hashable:
    return position and tuple(round(degrees, 3) for degrees in position)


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
