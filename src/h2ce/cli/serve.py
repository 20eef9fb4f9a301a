from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from h2ce.errors import ServerError
from h2ce.limits import DEFAULT_TIMEOUT_SECONDS, MAX_QUEUED_REQUESTS, MAX_QUEUED_TOKENS
from h2ce.target import DeviceKind

Port = Annotated[int, Option(min=1, max=65535)]


def serve(
    folder: Annotated[Path, Argument(metavar="DIR", help="A repository from `h2ce export`.")],
    triton_options: Annotated[
        list[str] | None, Argument(metavar="[-- OPTIONS]", help="More options for tritonserver.")
    ] = None,
    host: Annotated[str, Option(help="An IPv4 address or name to listen on.")] = "127.0.0.1",
    grpc_port: Port = 8001,
    http_port: Port = 8000,
    metrics_port: Port = 8002,
    tls_cert: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Serve gRPC over TLS, and HTTP on loopback only."),
    ] = None,
    tls_key: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="The certificate's private key.")
    ] = None,
    max_queued_tokens: Annotated[
        int,
        Option(
            min=1, envvar="H2CE_MAX_QUEUED_TOKENS", help="Refuse requests while this many wait."
        ),
    ] = MAX_QUEUED_TOKENS,
    max_queued_requests: Annotated[
        int, Option(min=1, envvar="H2CE_MAX_QUEUED_REQUESTS", help="The same, by count.")
    ] = MAX_QUEUED_REQUESTS,
    drain_seconds: Annotated[
        float, Option(min=0, help="How long stopping waits for the requests in flight.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    device: Annotated[
        DeviceKind | None,
        Option(help="cpu tries a GPU repository without one.", show_default="the repository's"),
    ] = None,
    triton: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            envvar="H2CE_TRITON",
            help="A full tritonserver, whose native backends then run the engines.",
            show_default="the embedded one",
        ),
    ] = None,
) -> None:
    """Serve a repository with Triton. Ctrl-C or SIGTERM finishes the requests in flight."""
    from h2ce.progress import console
    from h2ce.triton.address import Address
    from h2ce.triton.backlog import Capacity
    from h2ce.triton.server import running_server

    if (tls_cert is None) != (tls_key is None):
        raise BadParameter("--tls-cert and --tls-key go together")
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    address = Address(host, grpc_port, http_port, metrics_port, tls)
    capacity = Capacity(max_queued_tokens, max_queued_requests)
    console.print(f"Starting Triton on {folder} ...")
    unfinished = 0
    running = running_server(folder, address, device, triton, triton_options or (), capacity)
    with suppress(KeyboardInterrupt), running as server:
        grpc, http, metrics = (f"{host}:{port}" for host, port in address.listeners.values())
        with suppress(KeyboardInterrupt):
            console.print(f"Ready: gRPC on {grpc}, HTTP on {http}, metrics on {metrics}.")
            server.watch()
        console.print("Finishing the requests in flight. A second signal stops at once.")
        unfinished = server.drain(drain_seconds)
    if unfinished:
        raise ServerError(f"stopped after {drain_seconds:g} s; requests unfinished: {unfinished}")
    console.print("Stopped.")
