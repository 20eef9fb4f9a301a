"""Write test cases for the starter, from a city and wordings that it was not trained on.

python benchmarks/starter/cases.py places/monaco.jsonl cases.jsonl [OF_EACH_GROUP [SEED [SIZE]]]

A case is built around one right answer, among places that would win if the query were misread.
It shares with `h2ce synthesize` which categories make up a kind, but no label rule or distribution.
"""

import math
import re
import sys
import tomllib
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from h2ce.data.synthesize.index import Group, PlaceIndex
from h2ce.data.synthesize.places import Place, read_places
from h2ce.data.synthesize.wording import LANGUAGES, Kind

HELD_OUT = tomllib.loads(Path(__file__).with_name("held_out.toml").read_text(encoding="utf-8"))
HELD_OUT_KINDS = [Kind.of_entry("held out", *entry) for entry in HELD_OUT["kinds"].items()]
OF_THE_KIND = 5
GROUPS = [
    ("nearest", "new category"),
    ("nearest", "known category"),
    ("best", "new category"),
    ("best", "known category"),
    ("name", "any category"),
    ("nearest", "no ratings"),
    ("best", "no distances"),
    ("nearest", "no distances"),
    ("best", "no ratings"),
]
TIMES_AS_MANY = {"new category": 3}
"""These rows are nearest to the target, so they need the narrowest interval."""
ANY_OF_THE_KIND_IS_RIGHT = {
    ("nearest", "no distances"),
    ("best", "no ratings"),
    ("need", "known category"),
}
Numbers = tuple[float, float, int]
"""Distance in km, rating and review count."""


class Cases:
    def __init__(self, places: list[Place], random: Random, size: int) -> None:
        self.size = size
        self.places, self.random, self.index = places, random, PlaceIndex(places)
        self.new, self.known = self.index.groups(HELD_OUT_KINDS), self.index.in_phrase_book

    def draw(self, intent: str, setting: str, language: str) -> dict[str, Any]:
        random = self.random
        group = random.choice(self.new if setting == "new category" else self.known)
        of_kind, others = self.places_for(group)
        subject = of_kind[0].name if intent == "name" else random.choice(group.kind.nouns[language])
        query = random.choice(HELD_OUT["queries"][language][intent]).format(subject)
        fields = {"query": query, "language": language}
        return fields | self.labelled(intent, setting, of_kind, others)

    def needs(self) -> Iterator[dict[str, Any]]:
        for pattern, queries in HELD_OUT["needs"].items():
            [group] = self.index.groups([Kind(re.compile(pattern), {"en": []}, [], None)])
            for language, query in queries.items():
                fields = {"query": query, "language": language}
                yield fields | self.labelled("need", "known category", *self.places_for(group))

    def lookalikes(self) -> Iterator[dict[str, Any]]:
        random = self.random
        for language, names_of_category in HELD_OUT["lookalikes"].items():
            for category, names in names_of_category.items():
                real = random.sample(self.places, self.size)
                alike = [
                    Place(name, (category,), place.address)
                    for name, place in zip(random.sample(names, len(names)), real, strict=False)
                ]
                query = random.choice(HELD_OUT["queries"][language]["name"]).format(alike[0].name)
                fields = {"query": query, "language": language}
                yield fields | self.labelled("name", "lookalikes", alike, real[len(alike) :])

    def places_for(self, group: Group) -> tuple[list[Place], list[Place]]:
        random = self.random
        by_name = {self.places[i].name: self.places[i] for i in group.members}
        of_kind = random.sample(list(by_name.values()), min(OF_THE_KIND, len(by_name)))
        others = [place for i, place in enumerate(self.places) if i not in group.suspected]
        close = [self.places[i] for i in random.sample(group.related, min(2, len(group.related)))]
        others = [p for p in others if p.name not in by_name and p not in close]
        return of_kind, close + random.sample(others, self.size - len(of_kind) - len(close))

    def labelled(
        self, intent: str, setting: str, of_kind: list[Place], others: list[Place]
    ) -> dict[str, Any]:
        best = self.best(with_distances=setting != "no distances")
        drawn = {"best": best, "name": self.name()}.get(intent, self.nearest())
        winner, *rivals = islice(drawn, len(of_kind))
        numbers = [winner, *rivals, *(self.decoy(winner[0]) for _ in others)]
        right = len(of_kind) if (intent, setting) in ANY_OF_THE_KIND_IS_RIGHT else 1
        candidates = [
            {"name": place.name, "categories": place.categories, "address": place.address}
            | ({} if setting == "no distances" else {"distance_km": round(km, 4)})
            | ({} if setting == "no ratings" else {"rating": rating, "review_count": reviews})
            | {"label": int(i < right)}
            for i, (place, (km, rating, reviews)) in enumerate(
                zip(of_kind + others, numbers, strict=True)
            )
        ]
        self.random.shuffle(candidates)
        return {"case": f"{intent}, {setting}", "candidates": candidates}

    def nearest(self) -> Iterator[Numbers]:
        """From 10 m to 300 km. Each next one is 1.25 to 2 times as far, often in one bucket."""
        km = self.between(0.01, 300)
        yield km, self.stars(2.5, 4.2), self.reviews(5, 300)
        while True:
            km *= self.between(1.25, 2)
            yield km, self.stars(3.5, 5), self.reviews(20, 3000)

    def best(self, with_distances: bool) -> Iterator[Numbers]:
        km, stars = self.between(0.2, 15), self.stars(4.5, 4.9)
        yield km, stars, self.reviews(200, 4000)
        rivals = [
            (km * self.between(0.1, 1), 5.0, self.reviews(1, 4)),  # Perfect, on no evidence.
            (km * self.between(0.1, 1), self.stars(3.7, stars - 0.3), self.reviews(200, 8000)),
            (km * self.between(0.03, 0.3), self.stars(2.5, 3.9), self.reviews(10, 500)),
        ]
        if with_distances:
            rivals.append((self.between(150, 600), self.stars(stars, 5), self.reviews(200, 4000)))
        yield from self.random.sample(rivals, len(rivals))
        yield km, self.stars(3.5, stars - 0.3), self.reviews(20, 200)

    def name(self) -> Iterator[Numbers]:
        km = self.between(1, 500)
        yield km, self.stars(1.5, 3.2), self.reviews(2, 60)
        while True:
            yield self.decoy(min(km, 5))

    def decoy(self, km: float) -> Numbers:
        """Nearer than that, and well rated."""
        return km * self.between(0.02, 0.9), self.stars(4.2, 5), self.reviews(100, 5000)

    def between(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def stars(self, low: float, high: float) -> float:
        return round(self.random.uniform(low, high), 1)

    def reviews(self, low: int, high: int) -> int:
        return round(self.between(low, high))


def main(
    catalogue: str, output: str, of_each_group: str = "140", seed: str = "0", size: str = "12"
) -> None:
    cases = Cases(read_places(Path(catalogue)), Random(int(seed)), int(size))
    drawn = [
        cases.draw(intent, setting, language)
        for intent, setting in GROUPS
        for language in islice(cycle(LANGUAGES), int(of_each_group) * TIMES_AS_MANY.get(setting, 1))
    ]
    drawn += [*cases.needs(), *cases.lookalikes()]
    Path(output).write_bytes(msgspec.json.Encoder().encode_lines(drawn))


if __name__ == "__main__":
    main(*sys.argv[1:])
