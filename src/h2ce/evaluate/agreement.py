"""How close a cheaper ranking comes to a model's own, where there are no labels."""

import numpy as np
from numpy.typing import ArrayLike

from h2ce.pipeline.arrays import Ints
from h2ce.pipeline.copeland import Ranked

CUTOFF = 5
_BY_RANK = tuple(range(10, 0, -1))


def agreement(exact_order: Ints, order: Ints, worth: ArrayLike = _BY_RANK) -> float:
    """nDCG@5 of an order, given what each rank of the exact one is worth: by default, 10 to 1."""
    gains, worth = np.zeros(len(order)), np.asarray(worth)[: len(order)]
    gains[exact_order[: len(worth)]] = worth
    discounts = 1 / np.log2(2 + np.arange(min(CUTOFF, len(order))))
    found, ideal = (gains[each[:CUTOFF]] @ discounts for each in (order, exact_order))
    return float(found / ideal)


def regret(exact: Ranked, winner: int) -> float:
    """The model's chance that its own winner is the better one, less its chance of the reverse.

    If its chances are right, that is the top-1 that is lost. A toss-up costs nothing.
    """
    rank = int(np.flatnonzero(exact.order == winner)[0])
    if rank < len(exact.preferences):
        return max(0.0, float(exact.preferences[0, rank] - exact.preferences[rank, 0]))
    return float(np.tanh((exact.pointwise.max() - exact.pointwise[rank]) / 2))
