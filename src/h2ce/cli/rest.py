import threading
from contextlib import suppress
from typing import Annotated

from typer import Option

from h2ce.api.limits import DEFAULT_TIMEOUT_SECONDS, MAX_BODY_BYTES
from h2ce.cli import options


def rest(
    url: Annotated[
        str, Option(metavar="HOST:PORT", help="Triton's gRPC port, or several, with commas.")
    ] = "127.0.0.1:8001",
    tls: options.UseTls = False,
    tls_ca: options.TlsCa = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_SECONDS,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8080,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    api_key: options.ApiKey = None,
    max_body_bytes: options.MaxBodyBytes = MAX_BODY_BYTES,
    top_k: options.TopK = None,
    exact: options.Exact = False,
) -> None:
    """Serve the HTTP rerank API alone. It calls h2ce servers that run elsewhere."""
    from h2ce.client.grpc import AsyncClient, Tls
    from h2ce.serve.process import prepare_to_serve
    from h2ce.serve.rest.server import running_api
    from h2ce.serve.rest.settings import Settings
    from h2ce.terminal.progress import console

    certificate = options.certificate(tls_cert, tls_key)
    settings = Settings(host, port, api_key, max_body_bytes, top_k, exact, certificate)
    # Callers get a 429 at once, and have retries of their own.
    client = AsyncClient(
        url, timeout, retries=0, tls=Tls(tls_ca) if tls_ca else tls, api_key=api_key
    )
    prepare_to_serve()
    with suppress(KeyboardInterrupt), running_api(client, settings, patience=timeout) as api:
        api.open()
        console.print(f"Ready: the rerank API on {host}:{port}, in front of {url}.")
        threading.Event().wait()
    console.print("Stopped.")
