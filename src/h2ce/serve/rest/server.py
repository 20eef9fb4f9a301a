"""The HTTP API in a thread, so that the main one is free for signals and for watching Triton."""

import asyncio.constants
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from h2ce.api.errors import ServerError
from h2ce.client.grpc import AsyncClient
from h2ce.serve.address import check_certificate, listening_socket
from h2ce.serve.rest.app import create_app
from h2ce.serve.rest.connections import (
    ACCEPTED_AT_ONCE,
    KEEP_ALIVE_SECONDS,
    MAX_AGE_SECONDS,
    PATIENCE_SECONDS,
    Connection,
    Listener,
)
from h2ce.serve.rest.settings import Settings


class Api:
    """Its health check passes from `open` until `drain`."""

    def __init__(self, client: AsyncClient, settings: Settings) -> None:
        self._is_open = threading.Event()
        # A TLS handshake comes before any protocol of ours, and uvicorn has no setting for it.
        asyncio.constants.SSL_HANDSHAKE_TIMEOUT = PATIENCE_SECONDS
        check_certificate(settings.tls)
        chain, key = settings.tls or (None, None)
        config = uvicorn.Config(
            create_app(client, settings, self._is_open),
            lifespan="off",
            log_level="error",
            access_log=False,
            loop="asyncio",
            http=Connection,
            ws="none",
            server_header=False,
            backlog=ACCEPTED_AT_ONCE,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            limit_connection_max_age=MAX_AGE_SECONDS,
            ssl_certfile=chain,
            ssl_keyfile=key,
        )
        self._server = uvicorn.Server(config)
        self._connections: set[Any] = self._server.server_state.connections
        bound = listening_socket(settings.host, settings.port, "the rerank API")
        listener = Listener(bound, self._connections)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise ServerError("the HTTP API failed to start")
            time.sleep(0.01)
        listener.listen(socket.SOMAXCONN)  # asyncio has cut the kernel's queue to `backlog` too.

    def open(self) -> None:
        self._is_open.set()

    def drain(self) -> None:
        """Close each connection once it is idle, so that its caller moves to another server."""
        self._is_open.clear()
        self._server.server_state.lame_duck = True
        for each in list(self._connections):
            each.loop.call_soon_threadsafe(each.shutdown)

    def stop(self, patience: float) -> int:
        """Wait so long for the requests in flight, and return how many are still unanswered."""
        self._server.should_exit = True
        with suppress(KeyboardInterrupt):
            self._thread.join(patience)
        return sum(each.is_busy for each in list(self._connections))


@contextmanager
def running_api(client: AsyncClient, settings: Settings, patience: float) -> Iterator[Api]:
    """A signal ends the block in good order, unless a request is lost."""
    api = Api(client, settings)
    try:
        with suppress(KeyboardInterrupt):
            yield api
    finally:
        unfinished = api.stop(patience)
    if unfinished:
        raise ServerError(f"stopped early; requests left unfinished: {unfinished}")
