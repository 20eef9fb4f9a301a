"""A limit that a query sets on distance or rating, as in "within 1 km" and "4.5 or more"."""

from random import Random
from typing import NamedTuple, Self

from h2ce.synthesize.book import DISTANCES_IN_WORDS, wording

_METRES = 100, 150, 200, 250, 300, 300, 400, 500, 500, 500, 600, 700, 750, 800, 900, 1000, 1500
_KILOMETRES = 0.5, 1, 1, 1, 1.5, 2, 2, 2, 2.5, 3, 3, 4, 5, 5, 6, 7, 8, 10, 10, 12, 15, 20, 30, 50
_STARS = 3, 3.5, 3.5, 3.6, 3.7, 3.8, 3.9, 4, 4, 4, 4, 4.1, 4.2, 4.2, 4.3, 4.4, 4.5, 4.5, 4.6, 4.7


class Bound(NamedTuple):
    key: str
    """`distance_km`, which it limits from above, or `rating`, from below."""
    limit: float
    words: str

    @classmethod
    def on_distance(cls, language: str, random: Random) -> Self:
        if random.random() < (0.4 if language == "en" else 0.15):
            words, km = random.choice(list(DISTANCES_IN_WORDS[language].items()))
            return cls("distance_km", km, words)
        unit = random.choice(["m", "km", "km"])
        amount = random.choice(_METRES if unit == "m" else _KILOMETRES)
        words = wording(language, unit, random).format(_written(amount, language, random))
        return cls("distance_km", amount / 1000 if unit == "m" else amount, words)

    @classmethod
    def on_rating(cls, language: str, random: Random) -> Self:
        stars = random.choice(_STARS)
        return cls("rating", stars, _written(stars, language, random))

    @property
    def purpose(self) -> str:
        """Its list in the phrase book."""
        return "at_least" if self.key == "rating" else "within"

    def admits(self, value: float | None) -> bool:
        if value is None:
            return False
        return value >= self.limit if self.key == "rating" else value <= self.limit

    def value(self, is_inside: bool, random: Random) -> float:
        """Mostly near the limit, since only such places show where it lies."""
        if self.key == "rating":
            gap = round(random.expovariate(1 / 0.35), 1)
            return round(
                min(5, self.limit + gap) if is_inside else max(1, self.limit - 0.1 - gap), 1
            )
        factor = 1.05 + random.expovariate(1 / 1.5)
        return round(self.limit / factor if is_inside else self.limit * factor, 3)


def _written(number: float, language: str, random: Random) -> str:
    has_comma = language != "en" and random.random() < 0.7
    return f"{number:g}".replace(".", "," if has_comma else ".")
