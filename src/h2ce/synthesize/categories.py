"""Categories as other catalogues spell them, so that a model does not learn one spelling."""

from collections.abc import Callable
from random import Random

from msgspec.structs import replace

from h2ce.synthesize.index import TRUSTED_LABELS, PlaceIndex
from h2ce.synthesize.places import Place
from h2ce.synthesize.spelling import as_a_sign

_CASES: list[Callable[[str], str]] = [str, str, str.title, str.title, str.capitalize, str.upper]
_NONE_SHARE = 0.2


class Respelling:
    """One request's places are all spelt alike, as if from one catalogue."""

    def __init__(self, index: PlaceIndex, language: str, may_rename: bool, random: Random) -> None:
        self._index, self._language, self._random = index, language, random
        self._case = random.choice(_CASES)
        ways = {self._synonym: 4, self._in_the_language: 3, self._bare_cuisine: 3, self._grouped: 2}
        [self._way] = random.choices(list(ways), list(ways.values()))
        self._has_no_categories = may_rename and random.random() < _NONE_SHARE

    def __call__(self, place: Place) -> Place:
        if self._has_no_categories:
            return self._told_by_its_name(place)
        labels = place.labels[:TRUSTED_LABELS]
        spelt = dict.fromkeys(self._case(self._way(label)) for label in labels)
        return replace(place, categories=tuple(filter(None, spelt)) or labels)

    def _synonym(self, label: str) -> str:
        kind = self._index.kind_of.get(label)
        return self._random.choice(kind.spellings) if kind else label

    def _in_the_language(self, label: str) -> str:
        return self._index.noun_for(label, self._language, self._random)

    def _bare_cuisine(self, label: str) -> str:
        return label.removesuffix("restaurant").strip()

    def _grouped(self, label: str) -> str:
        """As in "Coffee & Tea", "Bakeries", "Shopping > Shoes" and "amenity=cafe"."""
        random, kind = self._random, self._index.kind_of.get(label)
        first, second = (self._index.noun_for(label, "en", random) for _ in range(2))
        key = random.choice(["amenity=", "shop=", "shop:", "poi."])
        forms = [
            f"{first} & {second}",
            f"{first}s",
            f"{(kind and kind.family) or 'places'} > {first}",
        ]
        return random.choice([*forms[first == second :], key + first])

    def _told_by_its_name(self, place: Place) -> Place:
        own = [word for word in place.name.split() if word.lower() not in self._index.kind_words]
        name = as_a_sign(self._in_the_language(place.labels[0]), " ".join(own[:2]), self._random)
        return replace(place, name=name, categories=())
