"""trec_eval's measures for each request, and how sure a difference between two runs is."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ir_measures
import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import stats

Order = Sequence[int]
"""Indices into a request's candidates, best first."""
Values = NDArray[np.float64]
"""One for each request, in percent."""

_FINEST_GRADE = 1000
_RESAMPLES, _MOST_TURNS = 2000, 60
_FEWEST_FOR_AN_INTERVAL = 20  # A bootstrap over fewer is far too sure of itself.


class Scored(NamedTuple):
    order: Order
    scores: Sequence[float] = ()
    """By candidate. Equal ones are tied."""


class Difference(msgspec.Struct):
    mean: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = (
            "too few requests" if self.low is None else f"{self.low:+.2f} to {self.high:+.2f}"
        )
        return f"{self.mean:+.2f} ({interval})"


def grades(labels: Sequence[Sequence[float]]) -> list[list[int]]:
    """trec_eval takes small whole numbers. Others are scaled, which leaves nDCG as it is."""
    every = [label for each in labels for label in each]
    top = max(every, default=0)
    is_fit = top <= _FINEST_GRADE and all(float(label).is_integer() for label in every)
    scale = 1 if is_fit else _FINEST_GRADE / top
    return [[max(round(label * scale), int(label > 0)) for label in each] for each in labels]


def measured(measure: Any, graded: Sequence[Sequence[int]], orders: Sequence[Order]) -> Values:
    qrels = {
        str(n): dict(zip(map(str, range(len(g))), g, strict=True)) for n, g in enumerate(graded)
    }
    run = {
        str(n): {str(index): float(-rank) for rank, index in enumerate(order)}
        for n, order in enumerate(orders)
    }
    values = np.zeros(len(orders))
    for found in ir_measures.pytrec_eval.iter_calc([measure], qrels, run):
        values[int(found.query_id)] = 100 * found.value
    return values


def measured_over_ties(
    measure: Any, graded: Sequence[Sequence[int]], run: Sequence[Scored]
) -> Values:
    """Tied candidates take each other's places in turn, since a model leaves them in the file's
    order, and that may follow the labels.
    """
    turns = [(n, each) for n, own in enumerate(run) for each in _in_turns(graded[n], own.scores)]
    requests = [n for n, _ in turns]
    values = measured(measure, [each for _, each in turns], [run[n].order for n in requests])
    means: Values = np.bincount(requests, values) / np.bincount(requests)
    return means


def _in_turns(graded: Sequence[int], scores: Sequence[float]) -> Iterator[list[int]]:
    by_score = defaultdict[float, list[int]](list)
    for index, score in enumerate(scores):
        by_score[score].append(index)
    ties = [own for own in by_score.values() if len({graded[index] for index in own}) > 1]
    count = min(_MOST_TURNS, math.lcm(*map(len, ties)))
    for turn in range(count):
        turned = np.array(graded)
        for own in ties:
            turned[own] = np.roll(np.sort(turned[own]), turn * len(own) // count)
        yield turned.tolist()


def ndcg(cutoff: int, graded: Sequence[Sequence[int]], orders: Sequence[Order]) -> Values:
    return measured(ir_measures.nDCG @ cutoff, graded, orders)


def paired_difference(
    values: Values, baseline: Values, weights: Values | None = None
) -> Difference:
    """With a 95% percentile interval, from a seeded bootstrap over the requests."""

    def mean(gains: Values, weights: Values, axis: int = 0) -> Any:
        return np.average(gains, axis, weights)

    samples = values - baseline, np.ones(len(values)) if weights is None else weights
    if len(values) < _FEWEST_FOR_AN_INTERVAL:
        return Difference(float(mean(*samples)))
    interval = stats.bootstrap(
        samples, mean, n_resamples=_RESAMPLES, batch=100, paired=True, method="percentile", rng=0
    ).confidence_interval
    return Difference(float(mean(*samples)), float(interval.low), float(interval.high))
