"""A connection must get on with its request. uvicorn alone would let it wait for ever."""

import asyncio
import math
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_CONNECTIONS = 1000  # Each may hold a body in memory.
PATIENCE_SECONDS = 8
KEEP_ALIVE_SECONDS = 75  # Longer than the idle time of the usual proxies and connection pools.
_LEAST_BYTES_A_SECOND = 64 * 1024
HAS_KEY = "h2ce.has_key"
"""In a request's scope: the caller may rank, and so may also keep its connection."""


class Connection(HttpToolsProtocol):
    """Its timer runs whenever it is the caller's turn: to send a request, or to read an answer."""

    _timer: asyncio.TimerHandle | None = None
    _is_kept = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._close_in(PATIENCE_SECONDS)
        if len(self.connections) > MOST_CONNECTIONS:
            # The one that was nearest to its end makes room. If all are busy, that is this one.
            every: set[Any] = self.connections
            min(every, key=lambda each: each._timer.when() if each._timer else math.inf)._close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_in(None)
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._close_in(PATIENCE_SECONDS)

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        if self._timer and not self.cycle.response_complete:
            left = self._timer.when() - self.loop.time()
            self._close_in(min(left + len(body) / _LEAST_BYTES_A_SECOND, PATIENCE_SECONDS))

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not (self.cycle.response_complete or self.flow.write_paused):
            self._close_in(None)

    def on_response_complete(self) -> None:
        self._is_kept |= HAS_KEY in self.scope
        if not self.pipeline or self.flow.write_paused or self._timer:
            self._close_in(KEEP_ALIVE_SECONDS if self._is_kept else PATIENCE_SECONDS)
        super().on_response_complete()

    def _close_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.loop.call_later(seconds, self._close)

    def _close(self) -> None:
        self._close_in(None)
        self.connections.discard(self)
        self.transport.abort()
