"""Token sequences laid end to end, and how they are spliced from a query and candidates."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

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

    def followed_by(self, rest: "Sides") -> "Sides":
        return Sides._make(np.concatenate(each) for each in zip(self, rest, strict=True))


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
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]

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
    """A request's ids, each held once. Sequences are spliced from them as a stage needs them."""

    template: Template
    query: Ints
    query_lengths: Ints
    """How much of the query stage 1 reads beside each candidate."""
    sides: Sides
    truncated: Bools
    pair_query: Ints
    shorter_sides: Sides | None
    """Stage 2's, if any candidate needs more than half of the room that the query leaves."""
    pair_truncated: Bools
    boosts: Floats
    """The caller's, to be added to each candidate's logit."""
    keeps_query_end: bool = False
    is_blank: bool = False
    """No candidate has any text or number."""
    lacks_position: bool = False
    """A candidate has coordinates and no distance, because the user's position is unknown."""

    @classmethod
    def uncut(cls, template: Template, query: Ints, sides: Sides) -> Self:
        count = len(sides.lengths)
        no, boosts = np.zeros(count, bool), np.zeros(count, np.float32)
        return cls(template, query, np.full(count, len(query)), sides, no, query, None, no, boosts)

    def followed_by(self, rest: "Tokenized") -> "Tokenized":
        """More candidates of the same request."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(rest, name)])
            for name in ("query_lengths", "truncated", "pair_truncated", "boosts")
        }
        has_shorter = self.shorter_sides or rest.shorter_sides
        return self._replace(
            sides=self.sides.followed_by(rest.sides),
            shorter_sides=has_shorter and self.pair_sides.followed_by(rest.pair_sides),
            is_blank=self.is_blank and rest.is_blank,
            lacks_position=self.lacks_position or rest.lacks_position,
            **joined,
        )

    @property
    def pair_sides(self) -> Sides:
        return self.shorter_sides or self.sides

    @property
    def sequences(self) -> Sequences:
        """Stage 1's input for every candidate."""
        return self.spliced(np.arange(len(self.boosts))[:, None])

    def lengths(self, members: Ints) -> Ints:
        """Of the sequences that `spliced` would give."""
        _, query_lengths, sides = self._parts(members)
        overhead = self.template.overhead(members.shape[1])
        lengths: Ints = sides.lengths[members].sum(axis=1) + (query_lengths + overhead)
        return lengths

    def spliced(self, members: Ints) -> Sequences:
        """One sequence for each row of `members`, which names one candidate or two."""
        query, query_lengths, sides = self._parts(members)
        opening, border, closing = self.template
        pool = np.concatenate([[*opening, *border, *closing], query, sides.token_ids], dtype="i4")
        query_start = self.template.overhead(sides=1)
        side_starts = run_starts(sides.lengths) + (query_start + len(query))
        skipped = len(query) - query_lengths if self.keeps_query_end else 0

        # Runs of the pool: (start, length, type). As in BERT, a border has the type before it.
        runs: list[tuple[Any, Any, int]] = [(0, len(opening), 0)]
        runs.append((query_start + skipped, query_lengths, 0))
        for side, member in enumerate(members.T):
            runs.append((len(opening), len(border), side))
            runs.append((side_starts[member], sides.lengths[member], side + 1))
        runs.append((len(opening) + len(border), len(closing), members.shape[1]))

        table = np.empty((3, len(members), len(runs)), np.int32)
        for column, run in enumerate(runs):
            table[0, :, column], table[1, :, column], table[2, :, column] = run
        starts, lengths, types = table.reshape(3, -1)
        ids = pool[run_indices(starts, lengths)]
        return Sequences(ids, types.repeat(lengths), table[1].sum(axis=1), sides.numbers[members])

    def _parts(self, members: Ints) -> tuple[Ints, Ints | int, Sides]:
        if members.shape[1] == 1:
            return self.query, self.query_lengths[members[:, 0]], self.sides
        return self.pair_query, len(self.pair_query), self.pair_sides
