"""How the HTTP API listens, and whom it lets in."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path

from h2ce.api.errors import ServerError
from h2ce.api.limits import MAX_BODY_BYTES

KEY_VARIABLE = "H2CE_API_KEY"


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    api_key: str | None = None
    max_body_bytes: int = MAX_BODY_BYTES
    top_k: int | None = None
    exact: bool = False
    """These two are for callers who do not choose."""
    tls: tuple[Path, Path] | None = None

    def __post_init__(self) -> None:
        if not self.api_key and not is_loopback(self.host):
            raise ServerError(
                f"the HTTP API would be open to anyone on {self.host}; set {KEY_VARIABLE}"
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
