from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
    """Serve a repository with Triton, until Ctrl-C or SIGTERM."""
    from h2ce.progress import console
    from h2ce.triton.server import Address, running_server, watch

    address = Address(host, grpc_port, http_port, metrics_port)
    console.print(f"Starting Triton on {folder} ...")
    server = running_server(folder, address, device, triton, triton_options or ())
    with suppress(KeyboardInterrupt), server as process:
        console.print(
            f"Ready: gRPC on {address.grpc_url}, HTTP on {host}:{http_port}, "
            f"metrics on {host}:{metrics_port}."
        )
        watch(process)
    console.print("Stopped.")
