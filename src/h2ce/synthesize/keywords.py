"""Queries of a word or two from a place's name or street, as people type them in haste."""

import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Sequence
from random import Random
from typing import NamedTuple

from h2ce.synthesize.index import words_of
from h2ce.synthesize.places import Place

_PREFIX_SHARE, _SHORTEST_PREFIX = 0.25, 5


class Keywords(NamedTuple):
    """Places by their index in the catalogue."""

    text: str
    matches: list[int]
    partial_matches: list[int]
    """They have only some of the words, or have in their street what a match has in its name."""


class KeywordIndex:
    def __init__(self, places: Sequence[Place], kind_words: Container[str], random: Random) -> None:
        self._places, self._random = places, random
        self._holders: dict[str, set[int]] = defaultdict(set)
        words = [words_of(f"{place.name} {place.street}") for place in places]
        for index, own in enumerate(words):
            for word in own:
                self._holders[word].add(index)
        self._words = sorted(self._holders)
        # A word that many places have, such as "Street" or "Saint", does not pick any out.
        most_holders = min(20, max(3, len(places) // 100))
        # A word for a kind asks for the kind, whatever its places are called.
        self._telling = sorted(
            word
            for word, holders in self._holders.items()
            if word.isalpha() and len(holders) <= most_holders and word not in kind_words
        )
        telling = set(self._telling)
        self._telling_of = [sorted(own & telling) for own in words]

    def of(self, place: int) -> Keywords | None:
        """None if no word picks the place out."""
        random, own = self._random, self._telling_of[place]
        if not own:
            return None
        words = random.sample(own, min(len(own), random.choice([1, 1, 2])))
        holders = [self._holders[word] for word in words]
        if len(words[-1]) > _SHORTEST_PREFIX and random.random() < _PREFIX_SHARE:
            words[-1] = prefix = words[-1][: random.randrange(_SHORTEST_PREFIX, len(words[-1]))]
            holders[-1] = self._holders_of_prefix(prefix)
        with_all = set.intersection(*holders)
        matches = {i for i in with_all if _is_named(self._places[i], words)} or with_all
        return Keywords(" ".join(words), sorted(matches), sorted(set.union(*holders) - matches))

    def misremembered(self, keywords: Keywords) -> tuple[str, set[int]]:
        """The text with a word too many, and the places which that word would ask for."""
        surplus = self._random.choice(self._telling)
        if surplus in keywords.text.split():
            return keywords.text, set()
        return " ".join(self._random.sample([keywords.text, surplus], 2)), self._holders[surplus]

    def _holders_of_prefix(self, prefix: str) -> set[int]:
        first, stop = (bisect_left(self._words, prefix + end) for end in ("", chr(sys.maxunicode)))
        return set().union(*(self._holders[word] for word in self._words[first:stop]))


def _is_named(place: Place, words: Sequence[str]) -> bool:
    return all(any(own.startswith(word) for own in words_of(place.name)) for word in words)
