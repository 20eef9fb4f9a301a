"""Draw rule-labelled requests: real names and categories, with simulated distances."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from h2ce.synthesize.places import Place
from h2ce.synthesize.questions import Questions
from h2ce.synthesize.rules import RELATED_LABEL, label

_NUMBERS = "distance_km", "rating", "review_count"


class RequestGenerator:
    def __init__(self, places: Sequence[Place], random: Random) -> None:
        self._questions, self._random = Questions(places, random), random
        self.has_ratings = 2 * sum(place.rating is not None for place in places) >= len(places)

    def request(self, size: int) -> dict[str, Any]:
        """Each request has a scale of its own, from a street to a region, and its own gaps."""
        random, question = self._random, self._questions.draw(size)
        given = {key: random.choices([0.0, 0.85, 1.0], [2, 3, 15])[0] for key in _NUMBERS}
        given |= dict.fromkeys(question.hidden, 0.0)
        usual_km, spread = self._any_km(), random.uniform(0.4, 1.4)
        others_km = self._any_km() if random.random() < 0.35 else usual_km

        candidates = []
        for place in question.answers:
            fields = self._fields(place, usual_km, spread, given)
            candidates.append(
                fields | {"label": label(question.intent, *map(fields.get, _NUMBERS))}
            )
        for places, grade in ((question.related, RELATED_LABEL), (question.unrelated, 0)):
            for place in places:
                candidates.append(self._fields(place, others_km, spread, given) | {"label": grade})
        random.shuffle(candidates)
        return {
            "query": question.query,
            "intent": question.intent,
            "language": question.language,
            "candidates": candidates,
        }

    def _fields(
        self, place: Place, usual_km: float, spread: float, given: dict[str, float]
    ) -> dict[str, Any]:
        """`given` has the chance that a field is there, for those that may be missing."""
        random = self._random
        km = usual_km * random.lognormvariate(0, spread)
        if random.random() < 0.12:
            km = self._log_uniform(0.005, 800)
        rating, reviews = self._reputation(place)
        fields = {
            "name": place.name,
            "categories": place.categories,
            "address": place.address,
            "distance_km": round(km, 3),
            "rating": rating,
            "review_count": reviews,
        }
        kept = {
            key: value
            for key, value in fields.items()
            if value is not None and random.random() < given.get(key, 1)
        }
        if "rating" not in kept:
            kept.pop("review_count", None)
        return kept

    def _any_km(self) -> float:
        return self._log_uniform(0.03, self._random.choice([8, 300]))

    def _log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._random.uniform(math.log(low), math.log(high)))

    def _reputation(self, place: Place) -> tuple[float | None, int | None]:
        """The catalogue's rating and review count, or simulated ones if most places have none."""
        if self.has_ratings:
            return place.rating, place.review_count
        reviews = math.ceil(self._random.lognormvariate(3.9, 2))
        # A handful of reviews gives extreme ratings, which is what "best" must see through.
        stars = 1 + 4 * self._random.betavariate(5, 1.8) + self._random.gauss(0.3, 1) / reviews**0.5
        return round(min(5, max(1, stars)), 1), reviews
