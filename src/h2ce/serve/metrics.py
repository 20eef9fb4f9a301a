"""The front's metrics, on Triton's Prometheus endpoint. Triton itself times each step."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import triton_python_backend_utils as triton

from h2ce.api.limits import LATENCY_BUCKETS
from h2ce.pipeline.layout import Stage
from h2ce.serve.queue import Refusal


class Metric:
    """It shows from the start, so that a rate over its first rise is right."""

    def __init__(self, family: Any, **options: object) -> None:
        self._family, self._metric = family, family.Metric(**options)  # It dies with its family.
        self._lock = threading.Lock()  # The backend has one slot for a metric's next value.

    def add(self, amount: float = 1) -> None:
        if amount:  # Each change is a round trip to Triton's process.
            self._send(self._metric.increment, amount)

    def set(self, value: float) -> None:
        self._send(self._metric.set, value)

    def observe(self, value: float) -> None:
        self._send(self._metric.observe, value)

    def _send(self, change: Callable[[float], None], value: float) -> None:
        with self._lock:
            change(float(value))


class Families:
    """Each is made once, however many models have a metric in it."""

    def __init__(self) -> None:
        self._made: dict[str, Any] = {}

    def metric(self, kind: str, name: str, description: str, /, **labels: str) -> Metric:
        if name not in self._made:
            of_kind = getattr(triton.MetricFamily, kind)
            self._made[name] = triton.MetricFamily(
                name=f"h2ce_{name}", description=description, kind=of_kind
            )
        buckets = {"buckets": LATENCY_BUCKETS} if kind == "HISTOGRAM" else {}
        return Metric(self._made[name], labels=labels, **buckets)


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


def server_metrics(names: Sequence[str]) -> tuple[dict[str, Metrics], Metric]:
    """Each model's, with a `model` label where there are several, and the server's pace."""
    families = Families()
    labels = {name: {"model": name} if names[1:] else {} for name in names}
    pace = families.metric("GAUGE", "pace_tokens_per_second", "The speed that admission assumes")
    return {name: Metrics(families, **labels[name]) for name in names}, pace
