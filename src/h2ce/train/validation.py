"""How well the stages rank held-out requests, through the same steps as the server."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from h2ce.engines.base import Engine
from h2ce.evaluate.agreement import CUTOFF
from h2ce.evaluate.metrics import grades, ndcg
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Layout, Stage
from h2ce.terminal.progress import progress_bar
from h2ce.train.examples import Labelled
from h2ce.train.workers import Workers


class Validation:
    def __init__(self, requests: Sequence[Labelled], layout: Layout, workers: Workers) -> None:
        judged = [request for request in requests if request.judgements.has_positive]
        weights = np.array([request.judgements.weight_in_a_mean(CUTOFF) for request in judged])
        self._layout, self._workers = layout, workers
        self._shares = workers.share((weights / weights.sum()).tolist())
        self._tokens = workers.share([request.tokens for request in judged])
        self._grades = workers.share(
            grades([request.judgements.gains.tolist() for request in judged])
        )

    def __call__(self, engines: Mapping[Stage, Engine]) -> float:
        layout = replace(self._layout, stages=tuple(engines))
        pipeline, orders = Pipeline(layout, engines), []
        with progress_bar("Validating", len(self._tokens)) as advance:
            for tokens in self._tokens:
                orders.append(pipeline(tokens, Plan()).order.tolist())
                advance("")
        [total] = self._workers.totals(ndcg(CUTOFF, self._grades, orders) @ self._shares)
        return total
