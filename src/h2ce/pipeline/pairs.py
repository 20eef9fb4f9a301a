"""From stage 1's logits to stage 2's pairs, among the top K."""

from typing import NamedTuple, Self

import numpy as np

from h2ce.pipeline.arrays import Bools, Floats, Ints
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.cascade import Plan, capped

UNSCORED = -1


class Shortlist(NamedTuple):
    order: Ints
    """[n]: the candidates as they stand before stage 2"""
    logits: Floats
    """[n], in that order"""
    has_survived: Bools
    """[n], in that order"""
    truncated: Bools
    """[n], in that order"""
    seats: Ints
    """[n], in that order: each one's place among the k that stage 2 compares, or else k"""
    pairs: Ints
    """[pairs, 2]: the candidates that stage 2 reads as A and B"""
    matrix: Ints
    """[k, k]: which of the pairs compares the ith with the jth, or UNSCORED"""
    head_starts: Floats
    """[k]: stage 2's logit for a pair is added to the difference of these"""

    @classmethod
    def of(
        cls, candidates: Candidates, logits: Floats, survived: Bools, plan: Plan, anchor: float
    ) -> Self:
        """Each distinct candidate has a logit: stage 1's if it survived, and else the screen's."""
        copies, everyone = candidates.copies, np.arange(len(candidates.copies))
        # A contender's copies share its seat. In the paper's top K, each takes one.
        holders = everyone if plan.margin is None else candidates.distinct[copies]
        top = _compared(logits[copies], survived[copies] & (holders == everyone), plan)
        seats = np.full(len(copies), len(top))
        seats[top] = np.arange(len(top))
        logits = capped(logits, survived, len(set(copies[top])))[copies]
        order = np.argsort(-logits, kind="stable").astype(np.int32)
        # A boost is in the logit already, and must count in full even where the anchor is weak.
        head_starts = anchor * logits[top] + max(0, 1 - anchor) * candidates.tokens.boosts[top]
        pairs, matrix = _pairs(candidates, top, plan.half_matrix)
        seats, tokens = seats[holders], candidates.tokens
        truncated = tokens.truncated | (tokens.pair_truncated & (seats < len(top)))
        in_order = (each[order] for each in (logits, survived[copies], truncated, seats))
        return cls._make([order, *in_order, pairs, matrix, head_starts])


def _compared(logits: Floats, is_eligible: Bools, plan: Plan) -> Ints:
    """The candidates that stage 2 compares, best first."""
    order = np.argsort(-logits, kind="stable")
    top = order[is_eligible[order]][: plan.top_k]
    if plan.margin is not None:
        top = top[logits[top] >= logits[top[:1]] - plan.margin]
    return top if len(top) >= 2 else top[:0]


def _pairs(candidates: Candidates, top: Ints, half_matrix: bool) -> tuple[Ints, Ints]:
    """Equal texts are compared through the first of them, and never with each other."""
    texts = candidates.texts[top].tolist()
    stand_in = np.array([texts.index(each) for each in texts], np.intp)
    distinct = stand_in == np.arange(len(top))
    wanted = np.outer(distinct, distinct) & ~np.eye(len(top), dtype=bool)
    if half_matrix:
        wanted = np.triu(wanted)
    pairs, matrix = top[np.argwhere(wanted)], np.full(wanted.shape, UNSCORED)
    matrix[wanted] = np.arange(len(pairs))
    return pairs, matrix[stand_in][:, stand_in]


def pair_count(candidates: int, top_k: int, half_matrix: bool) -> int:
    """If no two candidates are equal."""
    k = min(top_k, candidates)
    return k * (k - 1) // (2 if half_matrix else 1)
