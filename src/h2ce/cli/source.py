"""Where a command gets its rankings: a server, an exported repository or a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from h2ce.result import Ranking

Url = Annotated[
    str | None, Option(metavar="HOST:PORT", help="A server's gRPC port, or several, with commas.")
]
UseTls = Annotated[bool, Option("--tls", help="Connect over TLS.")]
TlsCa = Annotated[
    Path | None, Option(exists=True, dir_okay=False, help="The same, trusting this certificate.")
]
Timeout = Annotated[float, Option(help="Seconds that a server may take over one request.")]
Repository = Annotated[
    Path | None, Option(metavar="DIR", help="Run an exported repository in this process.")
]
Model = Annotated[
    str | None, Option(help="Run a Hub id or folder in this process.", show_default="starter")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N.", show_default="cpu, or the repository's")
]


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

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.url, self.repository, self.model)) > 1:
            raise BadParameter("give only one of --url, --repository and --model")
        if self.format is not None and self.model is None:
            raise BadParameter("--format goes with --model; a server or a repository has its own")
        if self.device is not None and self.url is not None:
            raise BadParameter("--device does not go with --url; a server has its own")
        if (self.tls or self.tls_ca) and self.url is None:
            raise BadParameter("--tls and --tls-ca go with --url")

    @contextmanager
    def opened(self) -> Iterator[Callable[..., Ranking]]:
        if self.url is not None:
            from h2ce.client import Client, Tls

            tls = Tls(self.tls_ca) if self.tls_ca else self.tls
            with Client(self.url, self.timeout, tls=tls) as client:
                yield client.rerank
            return

        from h2ce import repository
        from h2ce.reranker import Reranker

        folder = self.repository and repository.Repository.open(self.repository).folder
        yield Reranker(folder or self.model or "starter", self.format, self.device).rerank
