"""Invent a name that is easily taken for another: Hotel Bellevue for Hotel Bellavista."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from random import Random

_WORD = re.compile(r"[^\W\d_]{3,}")
_ALPHABETICAL_REACH = 8
_ALPHABETICAL_SHARE = 0.4


class Lookalikes:
    """A catalogue has too few of its own to teach that one word makes another place."""

    def __init__(self, names: Iterable[str], random: Random) -> None:
        self._uses = Counter(word.lower() for name in names for word in _WORD.findall(name))
        self._words, self._random = sorted(self._uses), random

    def of(self, name: str, asked_as: str) -> str | None:
        """The name with its rarest word changed, among those that the query gives, if it can be."""
        words = _WORD.findall(asked_as)
        if not words:
            return None
        telling = min(words, key=lambda word: self._uses[word.lower()])
        other = self._in_place_of(telling.lower())
        # "Joes" for "Joe", or a word that the name has anyway, may still mean the same place.
        if other in name.lower() or telling.lower() in other:
            return None
        spelt = other.upper() if telling.isupper() else other.title()
        return _WORD.sub(lambda word: spelt if word[0] == telling else word[0], name)

    def _in_place_of(self, word: str) -> str:
        if self._random.random() >= _ALPHABETICAL_SHARE:
            return self._random.choice(self._words)
        at = bisect_left(self._words, word)
        return self._random.choice(
            self._words[max(0, at - _ALPHABETICAL_REACH) : at + _ALPHABETICAL_REACH]
        )
