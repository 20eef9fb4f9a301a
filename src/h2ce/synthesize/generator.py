"""Draw rule-labelled requests: real names and categories, with simulated distances."""

import math
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from msgspec.structs import asdict, replace

from h2ce.synthesize.book import KINDS, NEEDS, Kind, Need
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.questions import Questions
from h2ce.synthesize.rules import Grade, Intent, label, label_past_a_bound

_NUMBERS = "distance_km", "rating", "review_count"
_TRADE_OFF_SHARE = 0.4
"""Of requests in which better rated answers lie farther away, so that the intent must decide."""
_DECOY_SHARE = 0.4
"""Of requests whose wrong answers are all nearer, and well rated, so that the kind must."""
_CAPITALS_SHARE = 0.04
_ACROSS_A_TOWN_KM = 1.5
"""What a place in a town that was asked for is labelled by, however far away that is."""


class RequestGenerator:
    def __init__(
        self,
        places: Sequence[Place],
        random: Random,
        kinds: Sequence[Kind] = KINDS,
        needs: Sequence[Need] = NEEDS,
    ) -> None:
        self._questions, self._random = Questions(places, random, kinds, needs), random
        self.has_ratings = 2 * sum(place.rating is not None for place in places) >= len(places)

    def request(self, size: int) -> dict[str, Any]:
        """Each request has a scale of its own, from a street to a region, and its own gaps."""
        random, question = self._random, self._questions.draw(size)
        given = {key: random.choices([0, 0.5, 0.85, 1], [3, 1, 2, 34])[0] for key in _NUMBERS}
        if question.intent is not Intent.BEST and random.random() < 0.4:  # As on most maps.
            given["rating"] = 0
        given |= dict.fromkeys(question.hidden, 0)
        if (bound := question.bound) is not None:
            given[bound.key] = 1
        usual_km, spread = self._any_km(), random.uniform(0.25, 1.3)
        if bound and bound.key == "distance_km":
            usual_km = bound.limit
        others_km = self._any_km() if random.random() < 0.35 else usual_km
        to_the_town = self._log_uniform(10, 12_000) if random.random() < 0.8 else 0
        to_the_other = 0 if to_the_town and random.random() < 0.85 else self._log_uniform(8, 3000)

        answers, distances = self._placed_answers(question, usual_km, spread)
        placed = [(Grade.RIGHT, *each) for each in zip(answers, distances, strict=True)]
        has_decoys, nearest = random.random() < _DECOY_SHARE, min(distances, default=usual_km)
        for grade, place in (each for each in question.places if each[0] is not Grade.RIGHT):
            if grade and question.pattern == "sight":
                placed.append((grade, self._rated(place), nearest * self._log_uniform(0.3, 1.3)))
            elif has_decoys:
                placed.append(
                    (grade, self._well_rated(place), nearest * self._log_uniform(0.05, 1))
                )
            else:
                placed.append((grade, self._rated(place), self._km_around(others_km, spread)))
        candidates = []
        for grade, place, km in placed:
            if question.town:
                km += to_the_town if str(place.address).endswith(question.town) else to_the_other
            fields = self._fields(place, km, given)
            candidates.append(fields | {"label": _label(question, grade, fields)})
        if random.random() < _CAPITALS_SHARE:
            candidates = [each | {"name": str(each["name"]).upper()} for each in candidates]
        random.shuffle(candidates)
        return {
            "query": question.query,
            "intent": question.intent,
            "pattern": question.pattern or None,
            "language": question.language,
            "candidates": candidates,
        }

    def _placed_answers(
        self, question: Question, usual_km: float, spread: float
    ) -> tuple[list[Place], list[float]]:
        random, bound = self._random, question.bound
        answers = [self._rated(place) for place in question.graded(Grade.RIGHT)]
        distances = [self._km_around(usual_km, spread) for _ in answers]
        if question.pattern == "chain" and random.random() < 0.6:
            distances = sorted(
                self._log_uniform(0.03, 3000 if i else 5) for i in range(len(answers))
            )
            return answers, distances
        if bound is not None:
            values = [
                bound.value(not i or random.random() < 0.4, random) for i in range(len(answers))
            ]
            if bound.key == "distance_km":
                distances = values
            else:  # Even over a catalogue's own, since too few of those lie near the limit.
                answers = [replace(p, rating=v) for p, v in zip(answers, values, strict=True)]
        if random.random() < (0.7 if bound else _TRADE_OFF_SHARE):
            answers.sort(key=lambda place: place.rating or 0)
            distances.sort()
        return answers, distances

    def _fields(self, place: Place, km: float, given: Mapping[str, float]) -> dict[str, Any]:
        """`given` has the chance that a field is there, for those that may be missing."""
        fields = asdict(place) | {"distance_km": round(km, 3)}
        kept = {
            key: value
            for key, value in fields.items()
            if value not in (None, ()) and self._random.random() < given.get(key, 1)
        }
        if "rating" not in kept:
            kept.pop("review_count", None)
        return kept

    def _any_km(self) -> float:
        return self._log_uniform(0.03, self._random.choice([3, 8, 8, 300]))

    def _km_around(self, usual_km: float, spread: float) -> float:
        """Now and then a stray, as retrieval by text alone brings from another town."""
        if self._random.random() < 0.12:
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


def _label(question: Question, grade: Grade, fields: Mapping[str, Any]) -> float:
    if grade < Grade.LOOSE:
        return float(grade)
    km, rating, reviews = map(fields.get, _NUMBERS)
    own = label(question.intent, _ACROSS_A_TOWN_KM if question.town else km, rating, reviews, grade)
    bound = question.bound
    return own if bound is None or bound.admits(fields.get(bound.key)) else label_past_a_bound(own)
