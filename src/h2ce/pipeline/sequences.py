"""Token sequences laid end to end, and how they are spliced from a query and candidates."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from h2ce.pipeline.arrays import Bools, Floats, Ints, run_indices, run_starts

TOKEN_TYPES = 3
"""0 is the query, 1 the candidate (or A of a pair) and 2 is B."""


class Template(NamedTuple):
    """A tokenizer's special ids: `opening query border A closing`, or `… A border B closing`."""

    opening: tuple[int, ...]
    border: tuple[int, ...]
    closing: tuple[int, ...]

    def overhead(self, sides: int) -> int:
        return len(self.opening) + sides * len(self.border) + len(self.closing)


class Sides(NamedTuple):
    """Candidates as ids without special tokens, ready to be spliced."""

    token_ids: Ints
    """[tokens]"""
    lengths: Ints
    """[candidates]"""
    numbers: Floats
    """[candidates, channels, 2]"""


class Sequences(NamedTuple):
    """What a model scores, one logit each. No token is padding."""

    token_ids: Ints
    """[tokens]"""
    token_types: Ints
    """[tokens]"""
    lengths: Ints
    """[sequences]"""
    numbers: Floats
    """[sequences, sides, channels, 2]"""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def between(self, first: int, stop: int) -> "Sequences":
        tokens = slice(self.lengths[:first].sum(), self.lengths[:stop].sum())
        own = slice(first, stop)
        return Sequences(
            self.token_ids[tokens], self.token_types[tokens], self.lengths[own], self.numbers[own]
        )

    def take(self, chosen: Ints) -> "Sequences":
        lengths = self.lengths[chosen]
        tokens = run_indices(run_starts(self.lengths)[chosen], lengths)
        return Sequences(
            self.token_ids[tokens], self.token_types[tokens], lengths, self.numbers[chosen]
        )


class Tokenized(NamedTuple):
    sequences: Sequences
    """Stage 1's input, one for each candidate."""
    truncated: Bools
    pair_query: Ints
    pair_sides: Sides
    """Each cut to half of what the query leaves, so a side reads the same beside any other."""
    pair_truncated: Bools
    boosts: Floats
    """The caller's, to be added to each candidate's logit."""
    is_blank: bool = False
    """No candidate has any text or number."""
    lacks_position: bool = False
    """A candidate has coordinates and no distance, because the user's position is unknown."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The parts are of one request, and so share their query."""
        if len(parts) == 1:
            return parts[0]
        sequences, cut, queries, sides, pair_cut, boosts, blank, lacking = zip(*parts, strict=True)
        return cls(
            Sequences.concatenate(sequences),
            np.concatenate(cut),
            queries[0],
            Sides(*map(np.concatenate, zip(*sides, strict=True))),
            np.concatenate(pair_cut),
            np.concatenate(boosts),
            all(blank),
            any(lacking),
        )

    def pairs(self, template: Template, members: Ints) -> Sequences:
        """Stage 2's input, one for each row of `members`."""
        return splice(template, self.pair_query, len(self.pair_query), self.pair_sides, members)


def splice(
    template: Template,
    query: Ints,
    query_lengths: Ints | int,
    sides: Sides,
    members: Ints,
    from_end: bool = False,
) -> Sequences:
    """One sequence for each row of `members`, which names one candidate or two.

    Each sequence takes the first `query_lengths` tokens of the query, or its last.
    """
    pieces = [*(np.array(ids, np.int32) for ids in template), query, sides.token_ids]
    opening, border, closing, query_start, sides_start = run_starts(
        np.array([len(piece) for piece in pieces])
    )
    query_start = query_start + (len(query) - query_lengths if from_end else 0)
    side_starts = sides_start + run_starts(sides.lengths)

    # Runs of (start, length, type). As in BERT, a border has the type of the text before it.
    runs = [(opening, len(template.opening), 0), (query_start, query_lengths, 0)]
    for side, member in enumerate(members.T):
        runs.append((border, len(template.border), side))
        runs.append((side_starts[member], sides.lengths[member], side + 1))
    runs.append((closing, len(template.closing), members.shape[1]))

    table = np.empty((3, len(members), len(runs)), np.int32)
    for column, run in enumerate(runs):
        table[0, :, column], table[1, :, column], table[2, :, column] = run
    starts, lengths, types = table.reshape(3, -1)
    return Sequences(
        np.concatenate(pieces)[run_indices(starts, lengths)],
        np.repeat(types, lengths),
        table[1].sum(axis=1),
        sides.numbers[members],
    )
