"""Where things lie in the page's drawings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from h2ce.explain.places import Shown, distance_words

MAP_RADIUS = 200
_HUB_RADIUS = 14
_MOST_RINGS = 4


class Dot(NamedTuple):
    place: Shown
    x: float
    y: float


class Ring(NamedTuple):
    radius: float
    words: str


class Path(NamedTuple):
    """A place's row in each column, from 0. Places that are not drawn take up no row."""

    place: Shown
    input_row: int
    stage_1_row: int
    final_row: int


def polar_map(places: Sequence[Shown]) -> tuple[list[Dot], list[Ring]]:
    """North is up. Distance is on a log scale, so that 50 m and 50 km can both be told apart."""
    located = [
        (place, math.log10(max(place.km, 0.005)), math.radians(place.bearing))
        for place in places
        if place.km is not None and place.bearing is not None
    ]
    if not located:
        return [], []
    low = min(exponent for _, exponent, _ in located) - 0.35
    high = max(low + 1, *(exponent + 0.05 for _, exponent, _ in located))

    def radius(exponent: float) -> float:
        return _HUB_RADIUS + (MAP_RADIUS - _HUB_RADIUS) * (exponent - low) / (high - low)

    dots = [
        Dot(place, radius(exponent) * math.sin(angle), -radius(exponent) * math.cos(angle))
        for place, exponent, angle in located
    ]
    marks = [digit * 10.0**power for power in range(-3, 6) for digit in (1, 3)]
    marks = [km for km in marks if low + 0.1 * (high - low) < math.log10(km) <= high]
    marks = marks[:: math.ceil(len(marks) / _MOST_RINGS) or 1]
    return dots, [Ring(radius(math.log10(km)), distance_words(km)) for km in marks]


def paths(places: Sequence[Shown]) -> list[Path]:
    by_input = sorted(place.result.index for place in places)
    by_stage_1 = sorted(place.stage_1_rank for place in places)
    return [
        Path(place, by_input.index(place.result.index), by_stage_1.index(place.stage_1_rank), row)
        for row, place in enumerate(places)
    ]
