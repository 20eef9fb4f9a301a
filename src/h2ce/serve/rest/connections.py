"""How many connections the API holds, and for how long. uvicorn alone would set no bound."""

import asyncio
import math
import resource
import socket
from collections.abc import Sized
from contextlib import suppress
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_CONNECTIONS = 1000  # Each may hold a body in memory.
ACCEPTED_AT_ONCE = 8
_FILES_FOR_ALL_ELSE = 96
_FILES_FOR_NEWCOMERS = 12 * ACCEPTED_AT_ONCE  # A few batches come in before the first makes room.
PATIENCE_SECONDS = 8
MAX_AGE_SECONDS = 20
"""The next answer after it closes the connection, so that a balancer can choose a server anew."""
KEEP_ALIVE_SECONDS = 75  # Longer than the idle time of the usual proxies and connection pools.
_LEAST_BYTES_A_SECOND = 64 * 1024
HAS_KEY = "h2ce.has_key"
"""In a request's scope: the caller may rank, and so may also keep its connection."""


def _files_for_connections() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _FILES_FOR_ALL_ELSE


_NEWCOMERS: dict[int, socket.socket] = {}
"""By descriptor, oldest first. A socket becomes a `Connection` only after any TLS handshake."""


class Listener(socket.socket):
    """Where files run short, the oldest handshake makes room for a new one."""

    def __init__(self, bound: socket.socket, connections: Sized) -> None:
        super().__init__(fileno=bound.detach())
        self._connections = connections

    def accept(self) -> tuple[socket.socket, Any]:
        newcomer, address = super().accept()
        _NEWCOMERS.pop(newcomer.fileno(), None)
        while _NEWCOMERS and len(_NEWCOMERS) + len(self._connections) >= _files_for_connections():
            with suppress(OSError):  # It has closed already.
                _NEWCOMERS.pop(next(iter(_NEWCOMERS))).shutdown(socket.SHUT_RDWR)
        _NEWCOMERS[newcomer.fileno()] = newcomer
        return newcomer, address


class Connection(HttpToolsProtocol):
    """Its timer runs whenever it is the caller's turn: to send a request, or to read an answer."""

    _timer: asyncio.TimerHandle | None = None
    _is_kept = _is_receiving = False

    @property
    def is_busy(self) -> bool:
        is_working = self.cycle is not None and not self.cycle.response_complete
        return is_working or self.transport.get_write_buffer_size() > 0

    def connection_made(self, transport: Any) -> None:
        _NEWCOMERS.pop(transport.get_extra_info("socket").fileno(), None)
        super().connection_made(transport)
        self._close_in(PATIENCE_SECONDS)
        most = min(MOST_CONNECTIONS, _files_for_connections() - _FILES_FOR_NEWCOMERS)
        if len(self.connections) > most:
            # The one that was nearest to its end makes room. If all are busy, that is this one.
            every: set[Any] = self.connections
            min(every, key=lambda each: each._timer.when() if each._timer else math.inf)._close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_in(None)
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """uvicorn would cut off a request that has begun, and wait 30 s on an idle TLS caller."""
        self.retire(within=0)
        if not (self.is_busy or self._is_receiving):
            self._close()

    def data_received(self, data: bytes | memoryview) -> None:
        """Java and `curl --http2` offer to upgrade, and the parser then skips the request's body.

        We decline, by parsing the request again without the offer.
        """
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except HttpParserUpgrade as end_of_head:
                data = self._head_without_offer() + data[end_of_head.args[0] :]
                self.parser = HttpRequestParser(self)
            except HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return

    def _should_upgrade(self) -> bool:
        """While this holds, uvicorn starts no work on the request."""
        return self.parser.should_upgrade() and self._get_upgrade() is not None

    def _head_without_offer(self) -> bytes:
        if not self._should_upgrade():  # It was a CONNECT, which is being refused.
            return b""
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([*lines, b"", b""])

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_receiving = True
        self._close_in(PATIENCE_SECONDS)

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        if self._timer and not self.cycle.response_complete:
            left = self._timer.when() - self.loop.time()
            self._close_in(min(left + len(body) / _LEAST_BYTES_A_SECOND, PATIENCE_SECONDS))

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_receiving = False
        if not (self._should_upgrade() or self.cycle.response_complete or self.flow.write_paused):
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
