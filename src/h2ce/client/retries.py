"""Which server to try next, and when."""

import itertools
import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from h2ce.api.errors import DeadlineExceededError, OverloadedError, UnavailableError

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0


class Attempt(NamedTuple):
    server: int
    pause: float
    """To wait before it."""
    timeout: float | None
    """What will be left of the call's timeout after the pause."""


class Rotation:
    """Takes the servers in turn. Threads may share it."""

    def __init__(self, servers: int, retries: int, timeout: float | None) -> None:
        self._retries, self._timeout = retries, timeout
        self._shunned_until = [-math.inf] * servers
        # Clients that start together should not all begin at the first server.
        self._turns = itertools.count(random.randrange(servers))

    def attempts(self, timeout: float | None = None) -> Iterator[Attempt]:
        """Every server once, without a pause. Each retry is another such round, after one."""
        timeout = timeout or self._timeout
        deadline = time.monotonic() + (timeout or math.inf)
        for round_ in range(self._retries + 1):
            longest = min(_FIRST_PAUSE_SECONDS * 2 ** min(round_ - 1, 16), _LONGEST_PAUSE_SECONDS)
            pause = random.uniform(longest / 2, longest) if round_ else 0.0
            for place, server in enumerate(self._in_turn()):
                left = deadline - time.monotonic() - pause
                if left <= 0 and (round_ or place):
                    return
                yield Attempt(server, pause, max(left, 1e-6) if timeout else None)
                pause = 0.0

    def shun(self, server: int, seconds: float) -> None:
        """Try it last for so long."""
        self._shunned_until[server] = time.monotonic() + seconds

    def _in_turn(self) -> list[int]:
        count, first, now = len(self._shunned_until), next(self._turns), time.monotonic()
        servers = ((first + offset) % count for offset in range(count))
        return sorted(servers, key=lambda server: self._shunned_until[server] > now)


class Failures:
    """Why each server did not take one call."""

    def __init__(self, rotation: Rotation) -> None:
        self._rotation = rotation
        self._latest: dict[int, UnavailableError] = {}

    @contextmanager
    def retried(self, attempt: Attempt) -> Iterator[None]:
        """Ranking changes nothing on a server, so it is safe to send again whatever came of it."""
        try:
            yield
        except UnavailableError as error:
            self._latest[attempt.server] = error
            self._rotation.shun(attempt.server, seconds=1)
        except DeadlineExceededError:
            # For longer, since finding out again would cost another call its whole timeout.
            self._rotation.shun(attempt.server, seconds=10)
            raise

    def error(self) -> UnavailableError:
        errors = self._latest.values()
        is_busy = any(isinstance(error, OverloadedError) for error in errors)
        return (OverloadedError if is_busy else UnavailableError)("; ".join(map(str, errors)))
