"""The rules that label a place of the wanted kind. docs/training.md states them in words."""

import math
from enum import StrEnum

TOP_LABEL = 100
_LOWEST_RELEVANT_LABEL = 15

_HERE_KM, _FARTHEST_KM = 0.05, 1000
_UNKNOWN_CLOSENESS = 0.3
_SENSIBLE_KM = 50
_USUAL_RATING, _REVIEWS_TO_TRUST, _UNKNOWN_REVIEWS = 3.3, 20, 20


class Intent(StrEnum):
    NEAREST = "nearest"
    BEST = "best"
    PLAIN = "plain"
    NAME = "name"


def label(
    intent: Intent, distance_km: float | None, rating: float | None, reviews: int | None
) -> int:
    """A label depends on its own place alone, so stage 1 can learn it without seeing the others."""
    closeness, quality = _closeness(distance_km), _quality(rating, reviews)
    within_reach = 1 / (1 + ((distance_km or 0) / _SENSIBLE_KM) ** 2)
    worth = {
        Intent.NEAREST: closeness,
        Intent.BEST: quality * within_reach,
        Intent.PLAIN: 0.6 * closeness + 0.4 * quality * within_reach,
        Intent.NAME: 0.8 + 0.2 * closeness,  # Distance only chooses among a chain's branches.
    }[intent]
    return round(_LOWEST_RELEVANT_LABEL + (TOP_LABEL - _LOWEST_RELEVANT_LABEL) * worth)


def _closeness(distance_km: float | None) -> float:
    if distance_km is None:
        return _UNKNOWN_CLOSENESS
    return max(0.0, 1 - math.log1p(distance_km / _HERE_KM) / math.log1p(_FARTHEST_KM / _HERE_KM))


def _quality(rating: float | None, reviews: int | None) -> float:
    """The rating, drawn towards the usual one unless many reviews back it, from 2 stars to 5."""
    weight = 0 if rating is None else _UNKNOWN_REVIEWS if reviews is None else reviews
    trust = weight / (weight + _REVIEWS_TO_TRUST)
    stars = trust * (rating or 0) + (1 - trust) * _USUAL_RATING
    return max(0.0, (stars - 2) / 3)
