"""Whether a step hangs, told apart from a host that was paused."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.1
LEAST_PATIENCE_SECONDS = 20
_PATIENCE_IN_USUAL_TIMES = 6


class Watchdog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._read_at, self._awake = clock(), 0.0
        self._due: dict[object, float] = {}

    def awake_seconds(self) -> float:
        """A clock that stands still while this process does. It must be read at every tick."""
        with self._lock:
            self._read_at, before = self._clock(), self._read_at
            self._awake += min(self._read_at - before, 3 * TICK_SECONDS)
            return self._awake

    @contextmanager
    def watching(self, usual_seconds: float) -> Iterator[None]:
        patience = max(LEAST_PATIENCE_SECONDS, _PATIENCE_IN_USUAL_TIMES * usual_seconds)
        self._due[call := object()] = self.awake_seconds() + patience
        try:
            yield
        finally:
            del self._due[call]

    def sees_a_hang(self) -> bool:
        now = self.awake_seconds()
        return any(now > due for due in list(self._due.values()))
