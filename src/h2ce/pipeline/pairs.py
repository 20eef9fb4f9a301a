"""From stage 1's logits to stage 2's pairs, among the top K."""

from typing import NamedTuple, Self

import numpy as np

from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.cascade import Plan

UNSCORED = -1


class Shortlist(NamedTuple):
    order: Ints
    """[n]: the candidates in stage-1 order"""
    logits: Floats
    """[n], in that order"""
    pairs: Ints
    """[pairs, 2]: the candidates that stage 2 reads as A and B"""
    matrix: Ints
    """[k, k]: which of the pairs compares the ith with the jth, or UNSCORED"""

    @classmethod
    def of(cls, candidates: Candidates, distinct_logits: Floats, plan: Plan) -> Self:
        logits = distinct_logits[candidates.copies]
        order = np.argsort(-logits, kind="stable").astype(np.int32)
        top = order[: plan.top_k]
        top = top[logits[top] >= logits[top[:1]] - plan.margin]
        top = top[: len(top) if len(top) >= 2 else 0]

        # Equal candidates are compared through the first of them, and never with each other.
        copies = candidates.copies[top].tolist()
        stand_in = np.array([copies.index(each) for each in copies], np.intp)
        distinct = stand_in == np.arange(len(top))
        wanted = np.outer(distinct, distinct) & ~np.eye(len(top), dtype=bool)
        if plan.half_matrix:
            wanted = np.triu(wanted)
        pairs, matrix = top[np.argwhere(wanted)], np.full(wanted.shape, UNSCORED)
        matrix[wanted] = np.arange(len(pairs))
        return cls(order, logits[order], pairs, matrix[stand_in][:, stand_in])


def pair_count(candidates: int, top_k: int, half_matrix: bool) -> int:
    """If no two candidates are equal."""
    k = min(top_k, candidates)
    return k * (k - 1) // (2 if half_matrix else 1)
