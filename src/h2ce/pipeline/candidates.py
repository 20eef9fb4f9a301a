"""Stage 1's sequences: each distinct candidate, once."""

from typing import NamedTuple, Self

import numpy as np

from h2ce.pipeline.arrays import Ints, run_starts
from h2ce.pipeline.sequences import Sequences, Template, Tokenized


class Candidates(NamedTuple):
    """A whole request's. Equal ones share a sequence, and so a logit.

    A logit's last digits depend on its neighbours, which would be enough to swap equal candidates.
    """

    tokens: Tokenized
    distinct: Ints
    """The first of each set of candidates with the same text, numbers and boost."""
    copies: Ints
    """[n]: each candidate's place in `distinct`"""

    @classmethod
    def of(cls, tokens: Tokenized) -> Self:
        first: dict[tuple[bytes, float], int] = {}
        keys = zip(sequence_keys(tokens.sequences), tokens.boosts.tolist(), strict=True)
        firsts = np.array([first.setdefault(key, at) for at, key in enumerate(keys)], np.int32)
        return cls(tokens, *np.unique(firsts, return_inverse=True))

    @property
    def sequences(self) -> Sequences:
        every = self.tokens.sequences
        return every if len(self.distinct) == len(self.copies) else every.take(self.distinct)

    def mean_length(self, template: Template, sides: int) -> int:
        """Of a sequence with one candidate, or with two."""
        tokens, count = self.tokens, max(1, len(self.copies))
        if sides == 1:
            return len(tokens.sequences.token_ids) // count
        side = len(tokens.pair_sides.token_ids) // count
        return template.overhead(sides) + len(tokens.pair_query) + sides * side


def sequence_keys(sequences: Sequences) -> list[bytes]:
    """Equal for sequences with the same ids and numbers."""
    starts = run_starts(sequences.lengths)
    spans = zip(starts.tolist(), (starts + sequences.lengths).tolist(), strict=True)
    return [
        sequences.token_ids[start:stop].tobytes() + numbers.tobytes()
        for (start, stop), numbers in zip(spans, sequences.numbers, strict=True)
    ]
