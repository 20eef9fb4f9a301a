"""Draw rule-labelled requests: real names and categories, with simulated distances."""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

from h2ce.errors import InvalidRequestError
from h2ce.synthesize.catalogue import Place
from h2ce.synthesize.rules import Intent, label
from h2ce.synthesize.wording import KINDS, LANGUAGES, Kind, word_query

_INTENT_SHARES = {Intent.NEAREST: 0.35, Intent.BEST: 0.35, Intent.PLAIN: 0.15, Intent.NAME: 0.15}
_PHRASE_BOOK_SHARE = 0.75
_SAME_FAMILY_SHARE = 0.25
_TRUSTED_LABELS = 2  # Catalogues put the surest category first, and later ones are often wrong.


class _Group(NamedTuple):
    kind: Kind
    members: list[int]
    labelled: set[int]
    """The members, and the places that have the kind's label too late to be judged either way."""


class RequestGenerator:
    """Draws from one catalogue, so that a request's addresses all belong to one region."""

    def __init__(self, places: Sequence[Place], random: Random) -> None:
        self._places = places
        self._random = random
        self.has_ratings = 2 * sum(place.rating is not None for place in places) >= len(places)
        self._with_label: dict[str, list[int]] = defaultdict(list)
        for index, place in enumerate(places):
            for category in place.labels:
                self._with_label[category].append(index)
        self._known = self._groups(KINDS)
        self._by_label = self._groups([Kind.of_label(category) for category in self._with_label])
        if not self._known and not self._by_label:
            raise InvalidRequestError("it needs a category that two places share and a third lacks")

    def request(self, size: int) -> dict[str, Any]:
        random = self._random
        [intent] = random.choices(list(_INTENT_SHARES), list(_INTENT_SHARES.values()))
        from_book = random.random() < _PHRASE_BOOK_SHARE
        groups = (self._known if from_book else self._by_label) or self._known or self._by_label
        [group] = random.choices(groups, [math.log(len(each.members)) for each in groups])

        wanted = min(len(group.members), random.randint(max(1, size // 3), max(1, 2 * size // 3)))
        of_kind = [self._places[index] for index in random.sample(group.members, wanted)]
        places = of_kind + self._others(group, size - wanted)
        if intent is Intent.NAME:
            language, subject = random.choice(LANGUAGES), of_kind[0].name or ""
            relevant = [subject.casefold() == (place.name or "").casefold() for place in places]
        else:
            spoken = list(group.kind.nouns)
            language = random.choice([spoken[0], *spoken])  # English twice as often as another.
            subject = random.choice(group.kind.nouns[language])
            relevant = [index < wanted for index in range(len(places))]

        candidates = self._with_numbers(places)
        for candidate, is_relevant in zip(candidates, relevant, strict=True):
            numbers = (candidate.get(key) for key in ("distance_km", "rating", "review_count"))
            candidate["label"] = label(intent, *numbers) if is_relevant else 0
        random.shuffle(candidates)
        query = word_query(intent, language, subject, random)
        return {"query": query, "intent": intent, "language": language, "candidates": candidates}

    def _groups(self, kinds: Sequence[Kind]) -> list[_Group]:
        groups = []
        for kind in kinds:
            categories = set(filter(kind.categories.fullmatch, self._with_label))
            labelled = {index for each in categories for index in self._with_label[each]}
            members = [
                index
                for index in sorted(labelled)
                if categories.intersection(self._places[index].labels[:_TRUSTED_LABELS])
            ]
            if len(members) >= 2 and len(labelled) < len(self._places):
                groups.append(_Group(kind, members, labelled))
        return groups

    def _others(self, group: _Group, count: int) -> list[Place]:
        """Places of other kinds. Some share a category with the group, to be hard to tell apart."""
        random, taken = self._random, set(group.labelled)
        others: list[Place] = []
        while len(others) < count and len(taken) < len(self._places):
            pool: Sequence[int] = range(len(self._places))
            if random.random() < _SAME_FAMILY_SHARE:
                member = self._places[random.choice(group.members)]
                pool = self._with_label[random.choice(member.labels)]
            if (index := random.choice(pool)) not in taken:
                taken.add(index)
                others.append(self._places[index])
        return others

    def _with_numbers(self, places: Sequence[Place]) -> list[dict[str, Any]]:
        """Each request has a scale of its own, from a street to a region, and its own gaps."""
        random = self._random
        usual_km = math.exp(random.uniform(math.log(0.1), math.log(random.choice([5, 5, 150]))))
        spread = random.uniform(0.5, 1.6)
        with_distance, with_rating, with_count = (
            random.choices([0.0, 0.85, 1.0], [1, 3, 6])[0] for _ in range(3)
        )
        candidates = []
        for place in places:
            rating, reviews = self._reputation(place)
            rated = random.random() < with_rating
            km = round(usual_km * random.lognormvariate(0, spread), 3)
            fields = {
                "name": place.name,
                "categories": place.categories,
                "address": place.address,
                "distance_km": km if random.random() < with_distance else None,
                "rating": rating if rated else None,
                "review_count": reviews if rated and random.random() < with_count else None,
            }
            candidates.append({key: value for key, value in fields.items() if value is not None})
        return candidates

    def _reputation(self, place: Place) -> tuple[float | None, int | None]:
        """The catalogue's rating and review count, or simulated ones if most places have none."""
        if self.has_ratings:
            return place.rating, place.review_count
        reviews = math.ceil(self._random.lognormvariate(3.8, 1.8))
        # A handful of reviews gives extreme ratings, which is what "best" must see through.
        stars = 1 + 4 * self._random.betavariate(5, 2) + self._random.gauss(0, reviews**-0.5)
        return round(min(5, max(1, stars)), 1), reviews
