"""Invent places that share a name: a chain's branches, and what is named after a sight."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from h2ce.synthesize.book import KINDS, wording
from h2ce.synthesize.index import PlaceIndex, words_of
from h2ce.synthesize.places import Place
from h2ce.synthesize.spelling import as_a_sign

_OF_SIGHTS = "sights", "culture", "outdoors", "nature", "education"
_NAMED_AFTER_SIGHTS = {  # By their first English noun, with how often each is.
    **{"bus stop": 6, "parking": 6, "train station": 2, "subway station": 2, "tram stop": 2},
    **{"hotel": 3, "cafe": 2, "restaurant": 3, "bar": 1, "pharmacy": 1, "bakery": 1, "taxi": 1},
    **{"gift shop": 2, "library": 1, "playground": 1, "ticket office": 1, "public toilet": 1},
}
_STOPS = "bus stop", "train station", "subway station", "tram stop"
_KIND_CALLED = {kind.name: kind for kind in KINDS}


class Namesakes:
    def __init__(self, index: PlaceIndex, random: Random) -> None:
        self._index, self._random = index, random
        uses = Counter(place.name for place in index.places)
        self._chains = [place for place in index.places if uses[place.name] > 1]
        self._sights = [place for place in index.places if index.family_of(place) in _OF_SIGHTS]

    def chain(self) -> Place:
        """A real one, or any place under the words of its name that are its own."""
        random = self._random
        if self._chains and random.random() < 0.3:
            return random.choice(self._chains)
        place = random.choice(self._index.places)
        own = [w for w in place.name.split() if words_of(w) - self._index.kind_words]
        return replace(place, name=" ".join(own[: random.choice([1, 1, 2])]) or place.name)

    def branches(self, chain: Place, language: str, count: int) -> list[Place]:
        """Under longer names than the chain's."""
        random, alike, branches = self._random, self._index.like(chain), []
        for _ in range(count):
            other, name = self._index.places[random.choice(alike or [0])], chain.name
            noun = self._index.noun_for(chain.labels[0], language, random)
            endings = [wording(language, "branch", random)] * 3 + [other.street, other.town]
            ending = random.choice([each for each in endings if each])
            names = [f"{name} {ending}", f"{name} - {ending}", as_a_sign(noun, name, random)]
            [longer] = random.choices(names, [6, 1, 3])
            branches.append(replace(chain, name=longer, address=other.address))
        return branches

    def sight(self) -> Place:
        """Or any place with parts, as a hospital has. A sight may have only a general label."""
        if not self._sights or self._random.random() < 0.25:
            return self._random.choice(self._index.places)
        place = self._random.choice(self._sights)
        labels = [place.categories, ("attraction",), ("attraction", *place.categories[:1])]
        return replace(place, categories=self._random.choices(labels, [4, 1, 1])[0])

    def named_after(self, sight: Place, language: str, count: int) -> list[Place]:
        random, index, found = self._random, self._index, []
        nouns = random.choices([*_NAMED_AFTER_SIGHTS], [*_NAMED_AFTER_SIGHTS.values()], k=count)
        for noun in nouns:
            kind, is_bare = _KIND_CALLED[noun], random.random() < (0.7 if noun in _STOPS else 0.1)
            kind = random.choice(KINDS) if random.random() < 0.3 and not is_bare else kind
            sign = as_a_sign(random.choice(kind.nouns[language]), sight.name, random)
            address = random.choice([sight, *random.sample(index.places, 1)]).address
            label = random.choice(kind.spellings[:3]).replace(" ", "_")
            found.append(Place(sight.name if is_bare else sign, (label,), address))
        return found
