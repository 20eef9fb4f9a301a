"""Sequences as a CPU graph takes them: flat tokens, with a padded view for attention."""

from typing import NamedTuple, Self

import numpy as np

from h2ce.api.contract import Tensors
from h2ce.pipeline.arrays import Floats, Ints, run_offsets, run_starts
from h2ce.pipeline.sequences import Sequences

TOKEN_VECTORS_INPUT = "token_vectors"


class GridBatch(NamedTuple):
    token_ids: Ints
    """[tokens]"""
    token_types: Ints
    """[tokens]"""
    positions: Ints
    """[tokens]"""
    grid: Ints
    """[sequences, longest]: indices into the tokens. Padding repeats its sequence's last token."""
    visible: Floats
    """[sequences, longest]: 1 for a token and 0 for padding"""
    cells: Ints
    """[tokens]: indices into the flattened grid"""
    numbers: Floats
    """[sequences, sides, channels, 2]"""

    @classmethod
    def of(cls, sequences: Sequences, width: int | None = None) -> Self:
        lengths = sequences.lengths[:, None]
        columns = np.arange(width or lengths.max())
        visible = columns < lengths
        return cls(
            token_ids=sequences.token_ids.astype(np.int64),
            token_types=sequences.token_types.astype(np.int64),
            positions=run_offsets(sequences.lengths),
            grid=run_starts(sequences.lengths)[:, None] + np.minimum(columns, lengths - 1),
            visible=visible.astype(np.float32),
            cells=np.flatnonzero(visible),
            numbers=sequences.numbers,
        )

    def rounded_up(self, step: int) -> Self:
        """With a multiple of `step` tokens, for a library that compiles a kernel for each shape.

        The added tokens are in no sequence's grid, so nothing reads what comes of them.
        """
        added = np.zeros(-len(self.token_ids) % step, np.int64)
        by_token = "token_ids", "token_types", "positions", "cells"
        return self._replace(**{name: np.append(getattr(self, name), added) for name in by_token})

    def graph_inputs(self, token_vectors: Floats | None) -> Tensors:
        """A graph that was exported with the vectors inside it takes the ids."""
        inputs = self._asdict()
        if token_vectors is None:
            return inputs
        return {TOKEN_VECTORS_INPUT: token_vectors.take(inputs.pop("token_ids"), axis=0), **inputs}
