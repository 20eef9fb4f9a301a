from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from h2ce.api.errors import ServerError
from h2ce.api.key import KEY_VARIABLE
from h2ce.api.limits import (
    DEFAULT_TIMEOUT_SECONDS,
    MAX_BODY_BYTES,
    MAX_QUEUED_REQUESTS,
    MAX_QUEUED_SECONDS,
)
from h2ce.api.target import DeviceKind
from h2ce.cli import options

Folder = Annotated[Path, Argument(metavar="DIR", help="A repository from `h2ce export`.")]


def serve(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]DIR... [-- OPTIONS]",
            help="Repositories from `h2ce export`, and then any more options for tritonserver.",
        ),
    ],
    host: options.Host = "127.0.0.1",
    grpc_port: options.Port = 8001,
    http_port: options.Port = 8000,
    metrics_port: options.Port = 8002,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    rest_port: Annotated[
        int | None, Option(min=1, max=65535, help="Also serve the HTTP rerank API, on this port.")
    ] = None,
    rest_host: Annotated[
        str | None,
        Option(help="The address on which the HTTP rerank API listens.", show_default="--host"),
    ] = None,
    rest_timeout: options.Timeout = DEFAULT_TIMEOUT_SECONDS,
    rest_top_k: options.TopK = None,
    rest_exact: Annotated[
        bool, Option("--rest-exact", help="Make `exact` the HTTP rerank API's default.")
    ] = False,
    api_key: options.ApiKey = None,
    max_body_bytes: options.MaxBodyBytes = MAX_BODY_BYTES,
    max_queued_seconds: Annotated[
        int | None,
        Option(
            min=1,
            envvar="H2CE_MAX_QUEUED_SECONDS",
            help="Refuse a request that would wait longer.",
            show_default=f"{MAX_QUEUED_SECONDS}, unless tokens are limited",
        ),
    ] = None,
    max_queued_tokens: Annotated[
        int | None,
        Option(
            min=1,
            envvar="H2CE_MAX_QUEUED_TOKENS",
            help="Refuse requests while so many tokens are queued.",
        ),
    ] = None,
    max_queued_requests: Annotated[
        int,
        Option(
            min=1,
            envvar="H2CE_MAX_QUEUED_REQUESTS",
            help="Refuse requests while so many are queued.",
        ),
    ] = MAX_QUEUED_REQUESTS,
    drain_seconds: Annotated[
        float, Option(min=0, help="How long stopping waits for the requests in flight.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    device: Annotated[
        DeviceKind | None,
        Option(help="Give cpu to try a GPU export with no GPU.", show_default="the repository's"),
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
    """Serve exported models. After Ctrl-C or SIGTERM, the server finishes its requests."""
    from h2ce.client.grpc import AsyncClient
    from h2ce.serve.address import Address, is_loopback
    from h2ce.serve.lineup import named_folders
    from h2ce.serve.process import prepare_to_serve
    from h2ce.serve.queue import Capacity
    from h2ce.serve.rest.settings import Settings
    from h2ce.serve.supervisor import running_server
    from h2ce.terminal.progress import console

    named = list(takewhile(lambda each: not each.startswith("-"), arguments))
    if not (folders := named_folders(named)):
        raise BadParameter("name a repository, before any options for tritonserver")
    tls = options.certificate(tls_cert, tls_key)
    if rest_port and tls:
        raise BadParameter("with TLS, run the rerank API by itself, as `h2ce rest`")
    if rest_host and not rest_port:
        raise BadParameter("--rest-host goes with --rest-port")
    address = Address(host, grpc_port, http_port, metrics_port, tls, api_key)
    capacity = Capacity(max_queued_requests, max_queued_tokens, max_queued_seconds)
    grpc, http, metrics = (f"{host}:{port}" for host, port in address.listeners.values())
    ready = f"Ready: gRPC on {grpc}, HTTP on {http}, metrics on {metrics}"

    prepare_to_serve()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        api = None
        if rest_port:  # Before Triton, so that it is live while the models load.
            from h2ce.serve.rest.server import running_api

            settings = Settings(
                rest_host or host, rest_port, api_key, max_body_bytes, rest_top_k, rest_exact
            )
            client = AsyncClient(grpc, rest_timeout, retries=0, api_key=api_key)
            api = stack.enter_context(running_api(client, settings, patience=2))
            ready += f", the rerank API on {settings.host}:{rest_port}"
        if not (api_key or is_loopback(host)):
            console.print(f"{KEY_VARIABLE} is not set, so anyone who reaches {host} can rank.")
        console.print(f"Starting Triton on {', '.join(named)} ...")
        server = stack.enter_context(
            running_server(folders, address, device, triton, arguments[len(named) :], capacity)
        )
        with suppress(KeyboardInterrupt):
            if api:
                api.open()
            console.print(f"{ready}.")
            server.watch()
        try:
            if api:
                api.drain()
            console.print("Finishing the requests in flight. A second signal stops at once.")
            server.drain(drain_seconds)
        except KeyboardInterrupt:
            raise ServerError("stopped early; requests may have been left unfinished") from None
    console.print("Stopped.")


def configure(folder: Folder) -> None:
    """Update an export's Triton configs. Only a stock tritonserver needs this."""
    from h2ce.repository import Repository
    from h2ce.serve.tuning import rewrite
    from h2ce.terminal.progress import console

    rewrite(Repository.open(folder))
    console.print(f"Wrote Triton's files in {folder}.")
