"""Draw rule-labelled requests: real names and categories, with simulated distances."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from msgspec.structs import asdict, replace

from h2ce.data.synthesize.places import Place
from h2ce.data.synthesize.questions import Questions
from h2ce.data.synthesize.rules import PARTIAL_LABEL, RELATED_LABEL, Intent, label
from h2ce.data.synthesize.wording import KINDS, Kind

_NUMBERS = "distance_km", "rating", "review_count"
_TRADE_OFF_SHARE = 0.4
"""Of requests in which better rated answers lie farther away, so that the intent must decide."""
_DECOY_SHARE = 0.4
"""Of requests whose wrong answers are all nearer, and well rated, so that the kind must."""


class RequestGenerator:
    def __init__(
        self, places: Sequence[Place], random: Random, kinds: Sequence[Kind] = KINDS
    ) -> None:
        self._questions, self._random = Questions(places, random, kinds), random
        self.has_ratings = 2 * sum(place.rating is not None for place in places) >= len(places)

    def request(self, size: int) -> dict[str, Any]:
        """Each request has a scale of its own, from a street to a region, and its own gaps."""
        random, question = self._random, self._questions.draw(size)
        given = {key: random.choices([0.0, 0.85, 1.0], [2, 3, 15])[0] for key in _NUMBERS}
        given |= dict.fromkeys(question.hidden, 0.0)
        usual_km, spread = self._any_km(), random.uniform(0.25, 1.3)
        others_km = self._any_km() if random.random() < 0.35 else usual_km

        answers = [self._rated(place) for place in question.answers]
        distances = [self._km_around(usual_km, spread) for _ in answers]
        if random.random() < _TRADE_OFF_SHARE:
            answers.sort(key=lambda place: place.rating or 0)
            distances.sort()

        candidates = []
        for place, km in zip(answers, distances, strict=True):
            fields = self._fields(place, km, given)
            candidates.append(
                fields | {"label": label(question.intent, *map(fields.get, _NUMBERS))}
            )
        has_decoys = random.random() < _DECOY_SHARE
        for places, grade in (
            (question.partial_matches, PARTIAL_LABEL),
            (question.related, RELATED_LABEL),
            (question.unrelated, 0),
        ):
            for place in places:
                if has_decoys:
                    rated, km = self._well_rated(place), min(distances) * self._log_uniform(0.05, 1)
                else:
                    rated, km = self._rated(place), self._km_around(others_km, spread)
                candidates.append(self._fields(rated, km, given) | {"label": grade})
        random.shuffle(candidates)
        return {
            "query": question.query,
            "intent": question.intent,
            "language": question.language,
            "candidates": candidates,
        }

    def _fields(self, place: Place, km: float, given: dict[str, float]) -> dict[str, Any]:
        """`given` has the chance that a field is there, for those that may be missing."""
        fields = asdict(place) | {"distance_km": round(km, 3)}
        kept = {
            key: value
            for key, value in fields.items()
            if value is not None and self._random.random() < given.get(key, 1)
        }
        if "rating" not in kept:
            kept.pop("review_count", None)
        return kept

    def _any_km(self) -> float:
        return self._log_uniform(0.03, self._random.choice([8, 300]))

    def _km_around(self, usual_km: float, spread: float) -> float:
        """Now and then a stray, as retrieval by text alone brings from another town."""
        if self._random.random() < 0.15:
            return self._log_uniform(self._random.choice([0.005, 40]), 800)
        return usual_km * self._random.lognormvariate(0, spread)

    def _log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._random.uniform(math.log(low), math.log(high)))

    def _well_rated(self, place: Place) -> Place:
        """With the best of five simulated ratings. A catalogue's own rating stays as it is."""
        draws = (self._rated(place) for _ in range(5))
        return max(draws, key=lambda each: label(Intent.BEST, None, each.rating, each.review_count))

    def _rated(self, place: Place) -> Place:
        """With a simulated rating and review count, unless most of the catalogue has its own."""
        if self.has_ratings:
            return place
        reviews = math.ceil(self._random.lognormvariate(4.2, 2.3))
        # A handful of reviews gives extreme ratings, which is what "best" must see through.
        stars = 1 + 4 * self._random.betavariate(6, 1.8) + self._random.gauss(0.3, 1) / reviews**0.5
        return replace(place, rating=round(min(5, max(1, stars)), 1), review_count=reviews)
