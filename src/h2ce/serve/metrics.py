"""The front's metrics, on Triton's Prometheus endpoint. Triton itself times each step."""

import threading
from collections.abc import Callable, Iterable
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


class Metrics:
    def __init__(self) -> None:
        self.candidates = _one("COUNTER", "candidates_total", "Candidates ranked")
        self.truncated = _one("COUNTER", "truncated_candidates_total", "Of those, the cut ones")
        self.tokens = _by("stage", Stage, "tokens_total", "Tokens scored, without padding")
        self.waited = _by("stage", Stage, "waiting_seconds_total", "Time spent in the queue")
        self.abandoned = _by("stage", Stage, "abandoned_requests_total", "Timed out, or cancelled")
        self.refused = _by("reason", ["invalid", *Refusal], "refused_requests_total", "Not scored")
        self.degraded = _one("COUNTER", "degraded_requests_total", "Answered without stage 2")
        self.failed = _one("COUNTER", "failed_requests_total", "Failed through the server's fault")
        self.depth = _one("GAUGE", "queue_depth", "Requests admitted and not yet answered")
        self.latency = _one("HISTOGRAM", "request_seconds", "From arrival to the ranking")
        self.queued = _one("HISTOGRAM", "queue_seconds", "The part of that spent in the queue")


def _one(kind: str, name: str, description: str) -> Metric:
    buckets = {"buckets": LATENCY_BUCKETS} if kind == "HISTOGRAM" else {}
    return Metric(_family(kind, name, description), labels={}, **buckets)


def _by(label: str, values: Iterable[str], name: str, description: str) -> dict[Any, Metric]:
    family = _family("COUNTER", name, description)
    return {value: Metric(family, labels={label: str(value)}) for value in values}


def _family(kind: str, name: str, description: str) -> Any:
    kind = getattr(triton.MetricFamily, kind)
    return triton.MetricFamily(name=f"h2ce_{name}", description=description, kind=kind)
