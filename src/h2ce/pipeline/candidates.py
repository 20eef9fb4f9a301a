"""A request's candidates, and which of them are equal."""

from collections.abc import Hashable, Iterable
from itertools import count, pairwise
from typing import NamedTuple, Self

import numpy as np

from h2ce.pipeline.arrays import Ints
from h2ce.pipeline.sequences import Sequences, Sides, Tokenized


class Candidates(NamedTuple):
    """A whole request's. Equal ones share a sequence, and so a logit.

    A logit's last digits depend on its neighbours, which would be enough to swap equal candidates.
    """

    tokens: Tokenized
    distinct: Ints
    """The first of each set of candidates with the same text, numbers and boost."""
    copies: Ints
    """[n]: each candidate's place in `distinct`"""
    texts: Ints
    """[n]: the first candidate with the same text and numbers, whatever its boost"""

    @classmethod
    def of(cls, tokens: Tokenized) -> Self:
        texts = firsts(sequence_keys(tokens.sides))
        equals = firsts(zip(texts.tolist(), tokens.boosts.tolist(), strict=True))
        distinct = np.flatnonzero(equals == np.arange(len(equals)))
        return cls(tokens, distinct, distinct.searchsorted(equals), texts)

    def mean_length(self, sides: int) -> int:
        """Of a sequence with one candidate, or with two."""
        everyone = np.arange(len(self.copies))[:, None].repeat(sides, axis=1)
        return int(self.tokens.lengths(everyone).sum()) // max(1, len(everyone))


def sequence_keys(sequences: Sequences | Sides) -> list[bytes]:
    """Equal for sequences with the same ids and numbers."""
    ids, numbers = sequences.token_ids.tobytes(), sequences.numbers.tobytes()
    ends = (sequences.lengths.cumsum() * sequences.token_ids.itemsize).tolist()
    size = len(numbers) // max(1, len(ends))
    spans = enumerate(pairwise([0, *ends]))
    return [ids[start:end] + numbers[n * size : (n + 1) * size] for n, (start, end) in spans]


def firsts(keys: Iterable[Hashable]) -> Ints:
    """Where each key first occurs."""
    first: dict[Hashable, int] = {}
    return np.fromiter(map(first.setdefault, keys, count()), np.int32)
