"""How the HTTP API listens, and whom it lets in."""

from dataclasses import dataclass
from pathlib import Path

from h2ce.api.errors import ServerError
from h2ce.api.key import KEY_VARIABLE
from h2ce.api.limits import MAX_BODY_BYTES
from h2ce.serve.address import is_loopback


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
