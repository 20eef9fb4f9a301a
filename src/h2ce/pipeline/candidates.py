"""Stage 1's sequences: each distinct candidate, once."""

from typing import NamedTuple, Self

import numpy as np

from h2ce.pipeline.arrays import Ints, run_starts
from h2ce.pipeline.sequences import Sequences, Tokenized


class Candidates(NamedTuple):
    """A whole request's. Equal ones share a sequence, and so a logit.

    A logit's last digits depend on its neighbours, which would be enough to swap equal candidates.
    """

    tokens: Tokenized
    distinct: Ints
    """The first of each set of equal candidates."""
    copies: Ints
    """[n]: each candidate's place in `distinct`"""

    @classmethod
    def of(cls, tokens: Tokenized) -> Self:
        return cls(tokens, *np.unique(_first_equal(tokens.sequences), return_inverse=True))

    @property
    def sequences(self) -> Sequences:
        every = self.tokens.sequences
        return every if len(self.distinct) == len(self.copies) else every.take(self.distinct)


def _first_equal(sequences: Sequences) -> Ints:
    """For each sequence, the index of the first with the same ids and numbers."""
    starts = run_starts(sequences.lengths)
    spans = zip(starts.tolist(), (starts + sequences.lengths).tolist(), strict=True)
    keys = [
        (sequences.token_ids[start:stop].tobytes(), numbers.tobytes())
        for (start, stop), numbers in zip(spans, sequences.numbers, strict=True)
    ]
    first: dict[tuple[bytes, bytes], int] = {}
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)], np.int32)
