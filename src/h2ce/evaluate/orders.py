"""Every order that one answer holds: stage 1's, and the half and full matrix at each smaller K.

A pair's preference does not depend on K, so the matrix of the largest K contains all the others.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from h2ce.api.result import Ranking
from h2ce.pipeline.copeland import net_wins

INPUT_ORDER, STAGE_1, CASCADE = "input order", "stage 1", "cascade"
AGAINST, TREES = "compared run", "trees"


def stage_2_name(top_k: int, half_matrix: bool) -> str:
    return f"{'half' if half_matrix else 'full'} matrix, K={top_k}"


def orders_in(ranking: Ranking, top_ks: Sequence[int]) -> dict[str, list[int]]:
    stage_1 = ranking.stage_1_order
    compared = ranking.order[: len(ranking.preferences)]
    rows = [compared.index(index) for index in stage_1[: len(compared)]]
    preferences = _matrix(ranking)[np.ix_(rows, rows)]

    orders = {STAGE_1: stage_1}
    for k in top_ks:
        full = preferences[:k, :k]
        half = np.triu(full) + np.tril(1 - full.T, -1)
        for matrix in (half, full):
            top = np.argsort(-net_wins(matrix), kind="stable")
            orders[stage_2_name(k, matrix is half)] = [stage_1[i] for i in top] + stage_1[
                len(top) :
            ]
    return orders


def logits_in(ranking: Ranking) -> list[float]:
    """Stage 1's, in the request's order."""
    return [result.pointwise for result in sorted(ranking, key=lambda result: result.index)]


def asymmetries(ranking: Ranking) -> NDArray[np.float64]:
    """|M(A, B) + M(B, A) - 1| for each unordered pair. The half matrix takes it to be 0."""
    preferences = _matrix(ranking)
    return np.abs(preferences + preferences.T - 1)[np.triu_indices(len(preferences), 1)]


def _matrix(ranking: Ranking) -> NDArray[np.float64]:
    size = len(ranking.preferences)
    return np.array(ranking.preferences, np.float64).reshape(size, size)
