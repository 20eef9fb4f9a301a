from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Port = Annotated[int, Option(min=1, max=65535)]


def serve(
    folder: Annotated[Path, Argument(metavar="DIR", help="A repository from `h2ce export`.")],
    host: Annotated[str, Option(help="An IPv4 address or name to listen on.")] = "127.0.0.1",
    grpc_port: Port = 8001,
    http_port: Port = 8000,
    metrics_port: Port = 8002,
) -> None:
    """Serve a repository with Triton, until Ctrl-C or SIGTERM."""
    from h2ce.progress import console
    from h2ce.triton.server import Address, running_server, watch

    address = Address(host, grpc_port, http_port, metrics_port)
    console.print(f"Starting Triton on {folder} ...")
    with suppress(KeyboardInterrupt), running_server(folder, address) as triton:
        console.print(
            f"Ready: gRPC on {address.grpc_url}, HTTP on {host}:{http_port}, "
            f"metrics on {host}:{metrics_port}."
        )
        watch(triton)
    console.print("Stopped.")
