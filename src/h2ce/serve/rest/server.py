"""The HTTP API in a thread, so that the main one is free for signals and for watching Triton."""

import asyncio.constants
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from h2ce.api.errors import ServerError
from h2ce.client.grpc import AsyncClient
from h2ce.serve.address import check_certificate, listening_socket
from h2ce.serve.rest.app import create_app
from h2ce.serve.rest.connections import KEEP_ALIVE_SECONDS, PATIENCE_SECONDS, Connection
from h2ce.serve.rest.settings import Settings


@contextmanager
def running_api(
    client: AsyncClient, settings: Settings, patience: float
) -> Iterator[threading.Event]:
    """Health checks pass only while the event is set. The end waits `patience` for requests."""
    serving = threading.Event()
    # A TLS handshake comes before any protocol of ours, and uvicorn has no setting for it.
    asyncio.constants.SSL_HANDSHAKE_TIMEOUT = PATIENCE_SECONDS
    check_certificate(settings.tls)
    chain, key = settings.tls or (None, None)
    config = uvicorn.Config(
        create_app(client, settings, serving),
        lifespan="off",
        log_level="error",
        access_log=False,
        loop="asyncio",
        http=Connection,
        ws="none",
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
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
        yield serving
    finally:
        server.should_exit = True
        thread.join(patience)
