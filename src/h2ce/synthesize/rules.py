"""The rules that label a place. docs/training.md states them in words."""

import math
from enum import IntEnum, StrEnum

LOWEST_RELEVANT_LABEL, TOP_LABEL = 30, 100

_HERE_KM, _FARTHEST_KM = 0.01, 1000
_SENSIBLE_KM, _STARS_LOST_FAR_AWAY = 60, 1.3
_STARS_OF_DOUBT, _UNKNOWN_REVIEWS = 2.5, 30
_UNRATED_STARS, _FEWEST_STARS = 2.8, 1


class Grade(IntEnum):
    """How well a place fits the query's words. Below `LOOSE`, the value is its label."""

    WRONG = 0
    RELATED = 8
    """Not what was asked for, though close to it. Without this grade a model unlearns degrees."""
    PARTIAL = 18
    """Has part of what was asked for, so is the best guess if none has all of it."""
    LOOSE = 60
    """It will do, as a supermarket does for "bread". It gets this share of a right one's worth."""
    RIGHT = 100


class Intent(StrEnum):
    NEAREST = "nearest"
    BEST = "best"
    PLAIN = "plain"
    NAME = "name"


def label(
    intent: Intent,
    distance_km: float | None,
    rating: float | None,
    reviews: int | None,
    grade: Grade = Grade.RIGHT,
) -> float:
    """For a place that was asked for. It depends on that place alone, as stage 1 does.

    Where the number that an intent goes by is missing, the other one orders the places.
    """
    stars = None if rating is None else _proven_stars(rating, reviews)
    if distance_km is None:
        closeness, stars_lost = 0.3 * _share_of_five(stars or _UNRATED_STARS), 0.0
    else:
        closeness = 1 - math.log1p(distance_km / _HERE_KM) / math.log1p(_FARTHEST_KM / _HERE_KM)
        stars_lost = _STARS_LOST_FAR_AWAY * distance_km**2 / (distance_km**2 + _SENSIBLE_KM**2)
    quality = _share_of_five((_UNRATED_STARS + closeness if stars is None else stars) - stars_lost)
    worth = {
        Intent.NEAREST: closeness,
        Intent.BEST: quality,
        Intent.PLAIN: 0.6 * closeness + 0.4 * quality,
        Intent.NAME: 0.5 + 0.5 * closeness,  # Distance only chooses among a chain's branches.
    }[intent]
    span = TOP_LABEL - LOWEST_RELEVANT_LABEL
    # Whole labels would tie distances that are a sixth apart.
    return round(LOWEST_RELEVANT_LABEL + span * max(0.0, worth) * grade / Grade.RIGHT, 1)


def label_past_a_bound(own: float) -> float:
    """For a place of the kind, too far or too low for the query. It keeps its order among those."""
    return round(Grade.RELATED + (Grade.PARTIAL - Grade.RELATED) * own / TOP_LABEL, 1)


def _proven_stars(rating: float, reviews: int | None) -> float:
    """The rating, less a doubt that shrinks as reviews add up: five stars from three are 3.75."""
    count = _UNKNOWN_REVIEWS if reviews is None else reviews
    return max(_FEWEST_STARS, rating - _STARS_OF_DOUBT / math.sqrt(count + 1))


def _share_of_five(stars: float) -> float:
    return max(0.0, (stars - _FEWEST_STARS) / (5 - _FEWEST_STARS))
