"""The front's metrics, on Triton's Prometheus endpoint. Triton itself times each step."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import triton_python_backend_utils as triton

from h2ce.api.limits import LATENCY_BUCKETS
from h2ce.pipeline.layout import Stage
from h2ce.serve.queue import Refusal


class Metric:
    """It shows from the start, so that a rate over its first rise is right."""

    def __init__(self, family: Any, kind: str, **options: object) -> None:
        self._family, self._metric = family, family.Metric(**options)  # It dies with its family.
        self._kind, self._values = kind, deque[float]()

    def add(self, value: float = 1) -> None:
        """To a counter's sum or a histogram's samples, or as a gauge's value."""
        self._values.append(value)

    def publish(self) -> None:
        values = [float(self._values.popleft()) for _ in range(len(self._values))]
        if self._kind == "HISTOGRAM":
            for value in values:
                self._metric.observe(value)
        elif self._kind == "GAUGE" and values:
            self._metric.set(values[-1])
        elif total := sum(values):
            self._metric.increment(total)


class Families:
    """Each is made once, however many models have a metric in it."""

    def __init__(self) -> None:
        self._metrics: list[Metric] = []
        self._made: dict[str, Any] = {}

    def metric(self, kind: str, name: str, description: str, /, **labels: str) -> Metric:
        if name not in self._made:
            of_kind = getattr(triton.MetricFamily, kind)
            self._made[name] = triton.MetricFamily(
                name=f"h2ce_{name}", description=description, kind=of_kind
            )
        buckets = {"buckets": LATENCY_BUCKETS} if kind == "HISTOGRAM" else {}
        self._metrics.append(Metric(self._made[name], kind, labels=labels, **buckets))
        return self._metrics[-1]

    def publish(self) -> None:
        """Changes wait for this, since each is a round trip to Triton. One thread calls it."""
        for metric in self._metrics:
            metric.publish()


class Metrics:
    """Of one model."""

    def __init__(self, families: Families, **labels: str) -> None:
        one = partial(families.metric, **labels)

        def by(label: str, values: Iterable[str], *about: str) -> dict[Any, Metric]:
            return {value: one("COUNTER", *about, **{label: str(value)}) for value in values}

        self.candidates = one("COUNTER", "candidates_total", "Candidates ranked")
        self.truncated = one("COUNTER", "truncated_candidates_total", "Of those, the cut ones")
        self.tokens = by("stage", Stage, "tokens_total", "Tokens scored, without padding")
        self.waited = by("stage", Stage, "waiting_seconds_total", "Time spent in the queue")
        self.abandoned = by("stage", Stage, "abandoned_requests_total", "Timed out, or cancelled")
        self.refused = by("reason", ["invalid", *Refusal], "refused_requests_total", "Not scored")
        self.degraded = one("COUNTER", "degraded_requests_total", "Answered with a stage left out")
        self.without_position = one(
            "COUNTER", "requests_without_position_total", "Their places' coordinates went unused"
        )
        self.failed = one("COUNTER", "failed_requests_total", "Failed through the server's fault")
        self.depth = one("GAUGE", "queue_depth", "Requests admitted and not yet answered")
        self.latency = one("HISTOGRAM", "request_seconds", "From arrival to the ranking")
        self.queued = one("HISTOGRAM", "queue_seconds", "The part of that spent in the queue")


def server_metrics(families: Families, names: Sequence[str]) -> tuple[dict[str, Metrics], Metric]:
    """Each model's, with a `model` label where there are several, and the server's pace."""
    labels = {name: {"model": name} if names[1:] else {} for name in names}
    pace = families.metric("GAUGE", "pace_tokens_per_second", "The speed that admission assumes")
    return {name: Metrics(families, **labels[name]) for name in names}, pace
