"""The HTTP API in a thread, so that the main one is free for signals and for watching Triton."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from socket import socket

import uvicorn

from h2ce.client import AsyncClient
from h2ce.errors import ServerError
from h2ce.rest.app import create_app
from h2ce.rest.settings import Settings
from h2ce.triton.address import check_certificate

_KEEP_ALIVE_SECONDS = 75  # Longer than the idle time of the usual proxies and connection pools.


@contextmanager
def running_api(
    client: AsyncClient, settings: Settings, listener: socket, patience: float
) -> Iterator[None]:
    """The block's end stops it listening, and gives requests in flight `patience` seconds."""
    check_certificate(settings.tls)
    chain, key = settings.tls or (None, None)
    config = uvicorn.Config(
        create_app(client, settings),
        lifespan="off",
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=chain,
        ssl_keyfile=key,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise ServerError("the HTTP API failed to start")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join(patience)
