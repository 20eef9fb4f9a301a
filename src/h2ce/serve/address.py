"""Where a server listens, and whom it lets rank."""

import ipaddress
import socket
import ssl
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from h2ce.api.errors import ServerError
from h2ce.api.key import TOKEN_HEADER, token_for

LOOPBACK = "127.0.0.1"
_RESTRICTING = {"grpc": "--grpc-restricted-protocol", "http": "--http-restricted-api"}
_KEYED_APIS = "inference,model-config"
"""The second, so that a client with the wrong key also fails its check of the server's health."""


@dataclass(frozen=True)
class Address:
    host: str = LOOPBACK
    grpc_port: int = 8001
    http_port: int = 8000
    metrics_port: int = 8002
    tls: tuple[Path, Path] | None = None
    """A certificate chain and its private key, for gRPC."""
    api_key: str | None = field(default=None, repr=False)

    @classmethod
    def on_free_ports(cls) -> Self:
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server((cls.host, 0))) for _ in range(3)]
            return cls(cls.host, *(each.getsockname()[1] for each in sockets))

    @property
    def grpc_url(self) -> str:
        return f"{self.host}:{self.grpc_port}"

    @property
    def listeners(self) -> dict[str, tuple[str, int]]:
        """Triton's HTTP has no TLS, and would be a way round it if it left the machine."""
        return {
            "grpc": (self.host, self.grpc_port),
            "http": (LOOPBACK if self.tls else self.host, self.http_port),
            "metrics": (self.host, self.metrics_port),
        }

    def triton_options(self) -> list[str]:
        options = []
        for service, (host, port) in self.listeners.items():
            options += [f"--{service}-address={host}", f"--{service}-port={port}"]
        if self.tls:
            chain, key = (path.absolute() for path in self.tls)
            options += [
                "--grpc-use-ssl=1",
                f"--grpc-server-cert={chain}",
                f"--grpc-server-key={key}",
            ]
        return options

    def key_options(self, users_options: Sequence[str]) -> list[str]:
        """Ask for the key's token on each port beyond loopback, or that the user's options move."""
        return [
            f"{option}={_KEYED_APIS}:{TOKEN_HEADER}={token_for(self.api_key)}"
            for service, option in _RESTRICTING.items()
            if self.api_key
            and (
                not is_loopback(self.listeners[service][0])
                or any(each.startswith(f"--{service}-ad") for each in users_options)
            )
        ]

    def check(self) -> None:
        """Triton binds only once it has loaded the models, and another could pass for it."""
        with ExitStack() as held:
            for service, (host, port) in self.listeners.items():
                held.enter_context(listening_socket(host, port, f"--{service}-port"))
        check_certificate(self.tls)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listening_socket(host: str, port: int, option: str) -> socket.socket:
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise ServerError(f"cannot listen on {host}:{port} ({option}): {cause}") from None
    # Connections inherit it. Without it, a body waits 40 ms for the headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def check_certificate(chain_and_key: tuple[Path, Path] | None) -> None:
    try:
        if chain_and_key:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*chain_and_key, password="")
    except OSError:
        raise ServerError(
            "--tls-cert and --tls-key must be a PEM certificate and its own key, unencrypted"
        ) from None
