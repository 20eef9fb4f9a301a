"""From stage 1's logits to stage 2's rows: the pairs among the top K."""

from typing import NamedTuple

import numpy as np

from h2ce.pipeline.arrays import Bools, Floats, Ints
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pack import Rows, pack
from h2ce.pipeline.sequences import Sides, splice

UNSCORED = -1


class Shortlist(NamedTuple):
    """The candidates in stage-1 order."""

    order: Ints
    """[n]"""
    logits: Floats
    """[n]"""
    truncated: Bools
    """[n]"""
    pair_slots: Ints
    """[k, k]: where the stage-2 logit of (i, j) lies, or UNSCORED"""
    tokens: Ints
    """[1]: how many both stages score"""


def expected_pair_tokens(layout: Layout, candidates: Candidates) -> int:
    """Stage 2's work, before stage 1 has chosen: as if the top K were of average length."""
    k = min(int(candidates.top_k[0]), len(candidates.slots))
    if k < 2:
        return 0
    pairs = k * (k - 1) // (2 if candidates.half_matrix[0] else 1)
    fixed = layout.template.overhead(sides=2) + len(candidates.query_ids)
    return int(pairs * (fixed + 2 * candidates.side_lengths.mean()))


def pack_pairs(
    layout: Layout, candidates: Candidates, slot_logits: Floats
) -> tuple[Rows, Shortlist]:
    logits = slot_logits.ravel()[candidates.slots]
    order = np.argsort(-logits, kind="stable")
    k = min(int(candidates.top_k[0]), len(order))
    top = order[: k if k >= 2 else 0]

    # Equal candidates are compared through the first of them, and never with each other.
    _, first, copies = np.unique(candidates.slots[top], return_index=True, return_inverse=True)
    stand_in = first[copies]
    distinct = stand_in == np.arange(len(top))
    wanted = np.outer(distinct, distinct) & ~np.eye(len(top), dtype=bool)
    if candidates.half_matrix[0]:
        wanted = np.triu(wanted)

    query = candidates.query_ids
    sides = Sides(candidates.side_ids, candidates.side_lengths, candidates.side_numbers)
    pairs = splice(layout.template, query, len(query), sides, top[np.argwhere(wanted)])
    rows, slots = pack(pairs, layout.row_shape(Stage.PAIRWISE))
    pair_slots = np.full(wanted.shape, UNSCORED, np.int32)
    pair_slots[wanted] = slots

    truncated = candidates.truncated[order]
    truncated[: len(top)] |= candidates.pair_truncated[top]
    return rows, Shortlist(
        order.astype(np.int32),
        logits[order],
        truncated,
        pair_slots[np.ix_(stand_in, stand_in)],
        candidates.tokens + np.int32(rows.tokens),
    )
