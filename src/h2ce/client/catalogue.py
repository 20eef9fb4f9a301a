"""Rank more candidates than one request may hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.api.limits import DEFAULT_TOP_K, MAX_CANDIDATES
from h2ce.api.result import Ranking, Result
from h2ce.pipeline.cascade import FEWEST_LEADERS, capped
from h2ce.pipeline.copeland import falling_scores
from h2ce.pipeline.request import Candidate
from h2ce.terminal.progress import progress_bar


def rank_all(
    rerank: Callable[..., Ranking], candidates: Sequence[Candidate], top_k: int | None
) -> Ranking:
    """Stage 1 scores each candidate alone, so doing it in parts gives the same logits.

    A screen passes on a share of each part. The parts are dealt by a hash of the candidates, so
    each is a fair sample of the whole, whatever the order of the rows.
    """
    if len(candidates) <= MAX_CANDIDATES:
        return rerank(candidates, top_k=top_k)

    def ranked(rows: Sequence[int], top_k: int | None) -> Ranking:
        try:
            own = rerank([candidates[row] for row in rows], top_k=top_k)
        except InvalidRequestError as error:
            message = re.sub(r"(?<=^candidate )\d+", lambda at: str(rows[int(at[0])]), str(error))
            raise InvalidRequestError(message) from None
        return replace(own, results=tuple(replace(each, index=rows[each.index]) for each in own))

    dealt = sorted(range(len(candidates)), key=lambda row: _hash(candidates[row]))
    rankings, parts = [], np.array_split(dealt, -(-len(dealt) // MAX_CANDIDATES))
    with progress_bar(f"scoring {len(candidates):,} places", len(parts)) as advance:
        for part in parts:
            rankings.append(ranked(part.tolist(), 0))
            advance("")
    scored: list[Result] = sorted((r for each in rankings for r in each), key=lambda r: r.index)
    logits = np.array([each.pointwise for each in scored], np.float32)
    survived = np.array([each.stage > 0 for each in scored])
    distinct = max(FEWEST_LEADERS, DEFAULT_TOP_K if top_k is None else top_k)
    # Copies have one logit, and must not push other contenders out.
    lowest = np.unique(logits[survived])[-distinct:][0]
    leaders = min(MAX_CANDIDATES, int(np.sum(logits[survived] >= lowest)))
    logits = capped(logits, survived, leaders)
    order = np.argsort(-logits, kind="stable").tolist()

    compared = ranked(order[:leaders], top_k)
    rest = (replace(scored[row], pointwise=float(logits[row])) for row in order[leaders:])
    final = zip([*compared, *rest], falling_scores(logits[order]).tolist(), strict=True)
    results = tuple(replace(each, score=score) for each, score in final)
    return replace(compared, results=results, tokens=sum(r.tokens for r in [*rankings, compared]))


def _hash(candidate: Candidate) -> bytes:
    """Without its id, which may be no more than its row's number."""
    content = candidate if isinstance(candidate, str) else {**candidate, "id": None}
    return sha256(ascii(content).encode()).digest()
