"""Held-out requests under one plan after another, through the same flow as the server."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from h2ce.data.judgements import Judgements
from h2ce.engines.base import Engine
from h2ce.evaluate.agreement import CUTOFF, agreement, regret
from h2ce.evaluate.metrics import Values, grades, ndcg
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.candidates import sequence_keys
from h2ce.pipeline.cascade import Cascade, Plan
from h2ce.pipeline.copeland import Ranked
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.sequences import Sequences, Tokenized
from h2ce.terminal.progress import progress_bar

FEWEST_LABELLED, FEWEST_CLICKED = 20, 100
"""Requests that can judge a setting. A page's clicks say far less than a request's labels."""
_TIMED = 5


class Measures(NamedTuple):
    ndcg: Values
    top_1: Values


class Outcome(NamedTuple):
    rankings: list[Ranked]
    work: int
    """Of all the requests, in stage 1's tokens."""

    def against(self, exact: "Outcome") -> Measures:
        """nDCG with the exact scores as gains, and top-1 by the exact model's own chances."""
        pairs = list(zip(exact.rankings, self.rankings, strict=True))
        return Measures(
            np.array(
                [100 * agreement(theirs.order, own.order, theirs.score) for theirs, own in pairs]
            ),
            np.array([100 * (1 - regret(theirs, own.order[0])) for theirs, own in pairs]),
        )


class _Remembering:
    """Plans share most of their sequences, so each is scored once."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.tokens_asked = engine, 0
        self._logits: dict[bytes, float] = {}

    def __call__(self, sequences: Sequences) -> Floats:
        keys = sequence_keys(sequences)
        if new := [index for index, key in enumerate(keys) if key not in self._logits]:
            logits = self.engine(sequences.take(np.array(new))).tolist()
            self._logits.update(zip((keys[index] for index in new), logits, strict=True))
        self.tokens_asked += len(sequences.token_ids)
        return np.array([self._logits[key] for key in keys], np.float32)


class HeldOut:
    def __init__(
        self,
        layout: Layout,
        engines: Mapping[Stage, Engine],
        requests: Sequence[Tokenized],
        judgements: Sequence[Judgements | None],
    ) -> None:
        kept = [index for index, each in enumerate(requests) if len(each.truncated) >= 2]
        self.layout, self.requests = layout, [requests[index] for index in kept]
        self._engines = {stage: _Remembering(engine) for stage, engine in engines.items()}
        given = enumerate(judgements[index] for index in kept)
        self._judged = {index: own for index, own in given if own and own.has_positive}
        self._grades = grades([own.gains.tolist() for own in self._judged.values()])
        self._weights = np.array([own.weight_in_a_mean(CUTOFF) for own in self._judged.values()])
        self.has_clicks = any(own and own.examination is not None for own in judgements)
        self.can_judge = len(self._judged) >= (
            FEWEST_CLICKED if self.has_clicks else FEWEST_LABELLED
        )

    def anchored(self, anchor: float) -> Self:
        """The same requests and scores, with another weight on stage 1."""
        other = copy(self)
        other.layout = replace(self.layout, anchor=anchor)
        return other

    def under(self, cascade: Cascade, is_slow: bool = False) -> Outcome:
        """It is slow, and shows its progress, where most of its sequences are not yet scored."""
        layout, plan = replace(self.layout, cascade=cascade), Plan.of(cascade)
        pipeline = Pipeline(layout, self._engines)
        for engine in self._engines.values():
            engine.tokens_asked = 0
        rankings, bar = [], progress_bar("Ranking the held-out requests", len(self.requests))
        with bar if is_slow else nullcontext(str) as advance:
            for request in self.requests:
                rankings.append(pipeline(request, plan))
                advance("")
        tokens = {stage: engine.tokens_asked for stage, engine in self._engines.items()}
        return Outcome(rankings, layout.work(tokens))

    def milliseconds(self, cascade: Cascade) -> float:
        """Of a request, where no score is remembered."""
        engines = {stage: each.engine for stage, each in self._engines.items()}
        pipeline = Pipeline(replace(self.layout, cascade=cascade), engines)
        start, timed = time.perf_counter(), self.requests[:_TIMED]
        for request in timed:
            pipeline(request, Plan.of(cascade))
        return 1000 * (time.perf_counter() - start) / len(timed)

    def quality(self, outcome: Outcome) -> Measures | None:
        """By the labels, on the requests that have a positive one. Top-1 is nDCG@1, so a near tie
        between graded labels costs little.
        """
        if not self.can_judge:
            return None
        orders = [outcome.rankings[index].order.tolist() for index in self._judged]
        weights = self._weights / self._weights.mean()
        return Measures(*(weights * ndcg(k, self._grades, orders) for k in (CUTOFF, 1)))
