"""Where a command gets its rankings: a server, an exported repository or a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from typer import BadParameter

if TYPE_CHECKING:
    from h2ce.client.grpc import Client
    from h2ce.reranker import Reranker


@dataclass(frozen=True)
class Source:
    url: str | None
    tls: bool
    tls_ca: Path | None
    timeout: float
    repository: Path | None
    model: str | None
    format: str | None
    device: str | None
    served_model: str | None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.url, self.repository, self.model)) > 1:
            raise BadParameter("give only one of --url, --repository and --model")
        if self.format is not None and self.model is None:
            raise BadParameter("--format goes with --model; a server or a repository has its own")
        if self.device is not None and self.url is not None:
            raise BadParameter("--device does not go with --url; a server has its own")
        if (self.tls or self.tls_ca or self.served_model) and self.url is None:
            raise BadParameter("--served-model, --tls and --tls-ca go with --url")

    @contextmanager
    def opened(self) -> Iterator["Client | Reranker"]:
        if self.url is not None:
            from h2ce.client.grpc import Client, Tls

            tls = Tls(self.tls_ca) if self.tls_ca else self.tls
            with Client(self.url, self.timeout, tls=tls, model=self.served_model) as client:
                yield client
            return

        from h2ce.repository import Repository
        from h2ce.reranker import Reranker

        folder = self.repository and Repository.open(self.repository).folder
        yield Reranker(folder or self.model or "starter", self.format, self.device)
