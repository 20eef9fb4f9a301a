"""From stage 2's logits to the final order and the served score."""

from typing import NamedTuple

import numpy as np

from h2ce.api.limits import MAX_TOP_K
from h2ce.pipeline.arrays import Bools, Doubles, Floats, Ints
from h2ce.pipeline.pairs import UNSCORED, Shortlist

_LOWEST_SCORE = 1e-30  # Far enough above float32's least value to nudge every tie apart.


class Ranked(NamedTuple):
    """The server's outputs, best first."""

    order: Ints
    score: Floats
    pointwise: Floats
    truncated: Bools
    copeland: Floats
    preferences: Floats
    tokens: Ints
    stage: Ints
    degraded: Bools


def rank(shortlist: Shortlist, logits: Floats, tokens_scored: int, is_degraded: bool) -> Ranked:
    """`logits` are those of the shortlist's pairs."""
    scored = shortlist.matrix != UNSCORED
    pair_logits = np.zeros(scored.shape, np.float32)
    pair_logits[scored] = logits[shortlist.matrix[scored]]
    # A pair that was not scored takes its mirror's complement, and is even if it has no mirror.
    leads = shortlist.head_starts[:, None] - shortlist.head_starts
    preferences = _sigmoid(leads + np.where(scored, pair_logits, -pair_logits.T))
    wins = net_wins(preferences)
    final = np.argsort(np.append(-wins, np.inf)[shortlist.seats], kind="stable")
    order, seats = shortlist.order[final], shortlist.seats[final]
    top = seats[seats < len(wins)][:MAX_TOP_K]  # Copies could make the matrix any size.
    stage = shortlist.has_survived[final].astype(np.int32)
    stage[: len(top)] = 2
    return Ranked(
        order=order,
        score=falling_scores(shortlist.logits),
        pointwise=shortlist.logits[final],
        truncated=shortlist.truncated[final],
        copeland=wins[top].astype(np.float32),
        preferences=preferences[np.ix_(top, top)].astype(np.float32),
        tokens=np.array([tokens_scored], np.int32),
        stage=stage,
        degraded=np.array([is_degraded]),
    )


def net_wins(preferences: Doubles) -> Doubles:
    """Copeland's rule: for candidate i, the sum over j of M(i, j) - M(j, i)."""
    wins: Doubles = (preferences - preferences.T).sum(axis=1)
    return wins


def falling_scores(sorted_logits: Floats) -> Floats:
    """Stage 1's probabilities, best first, made to fall strictly as float32.

    They are handed out by final rank. So sorting by score gives the final order back, and the
    scale stays stage 1's from one request to the next, which Copeland's sums would not.
    """
    probabilities = np.maximum(_sigmoid(sorted_logits), _LOWEST_SCORE).astype(np.float32)
    # Positive floats order as their bits do, and one less in the bits is the next float down.
    bits, ranks = probabilities.view(np.int32), np.arange(len(probabilities), dtype=np.int32)
    scores: Floats = (np.minimum.accumulate(bits + ranks) - ranks).view(np.float32)
    return scores


def _sigmoid(logits: Floats) -> Doubles:
    probabilities: Doubles = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    return probabilities
