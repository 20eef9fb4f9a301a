"""Stage 1's rows, and all that the later steps need to know about the request."""

from typing import NamedTuple

import numpy as np

from h2ce.pipeline.arrays import Bools, Floats, Ints, run_starts
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pack import Rows, pack
from h2ce.pipeline.sequences import Sequences, Tokenized


class Candidates(NamedTuple):
    slots: Ints
    """[n]: where each one's stage-1 logit lies. Equal candidates share a slot."""
    truncated: Bools
    """[n]"""
    pair_truncated: Bools
    """[n]"""
    query_ids: Ints
    side_ids: Ints
    side_lengths: Ints
    side_numbers: Floats
    top_k: Ints
    """[1]"""
    half_matrix: Bools
    """[1]"""
    tokens: Ints
    """[1]: how many stage 1 scores"""


def pack_candidates(
    layout: Layout, tokens: Tokenized, top_k: int, half_matrix: bool
) -> tuple[Rows, Candidates]:
    """Pack each distinct candidate once.

    A logit's last digits depend on its neighbours, which would be enough to swap equal candidates.
    """
    distinct, copies = np.unique(_first_equal(tokens.sequences), return_inverse=True)
    rows, slots = pack(tokens.sequences.take(distinct), layout.row_shape(Stage.POINTWISE))
    return rows, Candidates(
        slots[copies],
        tokens.truncated,
        tokens.pair_truncated,
        tokens.pair_query,
        *tokens.pair_sides,
        top_k=np.array([top_k if Stage.PAIRWISE in layout.stages else 0], np.int32),
        half_matrix=np.array([half_matrix]),
        tokens=np.array([rows.tokens], np.int32),
    )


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
