"""Invent a name that is easily taken for another: Hotel Bellevue for Hotel Bellavista."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from random import Random

from h2ce.synthesize.spelling import folded

# Not `\w`, which would cut Hindi and Thai words at their vowel signs.
_WORD_OR_NUMBER = re.compile(r"\d+|[^\s\d!-/:-@\u2010-\u201f]{3,}")
_ALPHABETICAL_SHARE, _ALPHABETICAL_REACH = 0.4, 8
"""Of new words that are the old one's neighbours in the alphabet, and so begin as it does."""


class Lookalikes:
    """A catalogue has too few of its own to teach that one word makes another place."""

    def __init__(self, names: Iterable[str], random: Random) -> None:
        # A chain counts once, or its brand would pass for a common word.
        words = [word for name in set(names) for word in _WORD_OR_NUMBER.findall(name)]
        self._uses = Counter(map(folded, words))
        self._words: list[str] = sorted({word for word in words if not word.isdecimal()})
        self._random = random

    def of(self, name: str, asked_as: str) -> str | None:
        """The name with its rarest word changed, among those that the query gives, if it can be."""
        begun = tuple(_WORD_OR_NUMBER.findall(asked_as))
        words = [word for word in _WORD_OR_NUMBER.findall(name) if word.startswith(begun)]
        if not words or not self._words:
            return None
        telling = min(words, key=lambda word: (self._uses[folded(word)], -len(word)))
        other = self._in_place_of(telling)
        # "Joes" for "Joe", or "Muller" for "Müller", may still mean the same place.
        if folded(other) in folded(name) or folded(telling) in folded(other):
            return None
        return _WORD_OR_NUMBER.sub(lambda word: other if word[0] == telling else word[0], name)

    def _in_place_of(self, word: str) -> str:
        if word.isdecimal():
            return "".join(self._random.choices("123456789", k=len(word)))
        if self._random.random() >= _ALPHABETICAL_SHARE:
            return self._random.choice(self._words)
        at = bisect_left(self._words, word)
        return self._random.choice(
            self._words[max(0, at - _ALPHABETICAL_REACH) : at + _ALPHABETICAL_REACH]
        )
