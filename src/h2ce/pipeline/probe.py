"""Seeded sequences that reach a stage's corners, for parity checks and warm-up."""

import numpy as np

from h2ce.api.limits import FEATURE_BOUND
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.sequences import Sequences, Sides, Tokenized

_QUERY_TOKENS = 4
_MOST_TOKENS = 1024
"""Wider than any GPU graph's row. A sequence of 8,192 would add minutes to every start."""


def probe_sequences(layout: Layout, stage: Stage, vocabulary: int = 1) -> Sequences:
    """From no text to a full row, with numbers that are usual, missing and extreme."""
    random = np.random.default_rng(0)
    shape = layout.row_shape(stage)
    width = min(shape.width, _MOST_TOKENS)
    longest = (width - layout.template.overhead(shape.sides) - _QUERY_TOKENS) // shape.sides
    lengths = np.minimum([longest, 0, 1, 2, 5, 9, 14, 14, 23, 31, 47], longest)

    numbers = np.ones((len(lengths), shape.channels, 2), np.float32)
    numbers[..., 0] = random.normal(size=numbers.shape[:2])
    numbers[1], numbers[2, :, 0], numbers[3, :, 0] = 0, FEATURE_BOUND, -FEATURE_BOUND
    query = random.integers(vocabulary, size=_QUERY_TOKENS, dtype=np.int32)
    sides = Sides(random.integers(vocabulary, size=lengths.sum(), dtype=np.int32), lengths, numbers)
    # The longest is paired with itself, so that it fills the row.
    members = np.arange(len(lengths))[:, None] * [1, -1][: shape.sides]
    return Tokenized.uncut(layout.template, query, sides).spliced(members)
