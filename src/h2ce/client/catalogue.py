"""Rank more candidates than one request may hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.api.limits import DEFAULT_TOP_K, MAX_CANDIDATES
from h2ce.api.request import Candidate
from h2ce.api.result import Ranking, Result
from h2ce.pipeline.cascade import with_the_dropped
from h2ce.pipeline.copeland import falling_scores
from h2ce.terminal.progress import progress_bar

_AT_ONCE = 256


def rank_all(
    rerank: Callable[..., Ranking], candidates: Sequence[Candidate], top_k: int | None
) -> Ranking:
    """Stage 1 scores each candidate alone, so doing it in parts gives the same logits.

    A screen judges each part by itself, and so keeps more than it would of the whole.
    """
    if len(candidates) <= MAX_CANDIDATES:
        return rerank(candidates, top_k=top_k)
    scored: list[Result] = []
    tokens = 0
    starts = range(0, len(candidates), _AT_ONCE)
    with progress_bar(f"scoring {len(candidates):,} places", len(starts)) as advance:
        for start in starts:
            try:
                part = rerank(candidates[start : start + _AT_ONCE], top_k=0)
            except InvalidRequestError as error:
                raise _renumbered(error, start) from None
            scored += (replace(each, index=start + each.index) for each in part)
            tokens += part.tokens
            advance("")
    scored.sort(key=lambda each: each.index)
    logits = np.array([each.pointwise for each in scored], np.float32)
    survivors = np.flatnonzero([each.stage for each in scored])
    logits = with_the_dropped(logits, survivors, logits[survivors])
    order = np.argsort(-logits, kind="stable").tolist()

    best = order[: DEFAULT_TOP_K if top_k is None else top_k]
    compared = rerank([candidates[index] for index in best], top_k=top_k)
    final = [replace(each, index=best[each.index]) for each in compared]
    final += (
        replace(scored[index], pointwise=float(logits[index])) for index in order[len(best) :]
    )
    scores = falling_scores(logits[order]).tolist()
    results = (replace(each, score=score) for each, score in zip(final, scores, strict=True))
    return replace(compared, results=tuple(results), tokens=tokens + compared.tokens)


def _renumbered(error: InvalidRequestError, start: int) -> InvalidRequestError:
    message = re.sub(r"(?<=^candidate )\d+", lambda own: str(start + int(own[0])), str(error))
    return InvalidRequestError(message)
