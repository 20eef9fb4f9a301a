"""Our counters on Triton's Prometheus endpoint. Triton itself times each step."""

from collections.abc import Iterable
from typing import Any

import triton_python_backend_utils as backend

CANDIDATES = "h2ce_candidates_total"
TRUNCATED = "h2ce_truncated_candidates_total"
TOKENS = "h2ce_tokens_total"
REFUSED = "h2ce_refused_requests_total"
WAITED = "h2ce_waiting_seconds_total"
ABANDONED = "h2ce_abandoned_requests_total"

_DESCRIPTIONS = {
    CANDIDATES: "Candidates ranked",
    TRUNCATED: "Candidates ranked that the token limit had cut",
    TOKENS: "Tokens packed for a stage, without padding",
    REFUSED: "Requests refused before any scoring",
    WAITED: "Time that requests spent held back until a stage on a CPU had room",
    ABANDONED: "Requests given up before or within a stage, since their timeout had passed",
}


class Counter:
    """It shows as 0 from the start, so that a rate over its first rise is right."""

    def __init__(self, name: str, label: str | None = None, values: Iterable[str] = ("",)) -> None:
        self._metrics: dict[str, Any] = {}
        # A metric dies with its family, so this is kept too.
        self._family = backend.MetricFamily(
            name=name, description=_DESCRIPTIONS[name], kind=backend.MetricFamily.COUNTER
        )
        for value in values:
            self._metrics[value] = self._family.Metric(labels={label: str(value)} if label else {})

    def add(self, amount: float = 1, value: str = "") -> None:
        if amount:  # Each rise is a round trip to Triton's process.
            self._metrics[value].increment(float(amount))
