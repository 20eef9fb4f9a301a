"""The HTTP API in a thread, so that the main one is free for signals and for watching Triton."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from h2ce.api.errors import ServerError
from h2ce.client.grpc import AsyncClient
from h2ce.serve.address import check_certificate, listening_socket
from h2ce.serve.rest.app import create_app
from h2ce.serve.rest.settings import Settings

_MOST_CONNECTIONS = 1000  # Each may hold a body in memory.
_KEEP_ALIVE_SECONDS = 75  # Longer than the idle time of the usual proxies and connection pools.


@contextmanager
def running_api(
    client: AsyncClient, settings: Settings, patience: float
) -> Iterator[threading.Event]:
    """Set the event to fail health checks. The block's end waits `patience` for open requests."""
    draining = threading.Event()
    check_certificate(settings.tls)
    chain, key = settings.tls or (None, None)
    config = uvicorn.Config(
        create_app(client, settings, draining),
        lifespan="off",
        log_level="error",
        access_log=False,
        limit_concurrency=_MOST_CONNECTIONS,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=chain,
        ssl_keyfile=key,
    )
    server = uvicorn.Server(config)
    listener = listening_socket(settings.host, settings.port, "the rerank API")
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise ServerError("the HTTP API failed to start")
            time.sleep(0.01)
        yield draining
    finally:
        server.should_exit = True
        thread.join(patience)
