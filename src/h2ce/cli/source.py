"""Where a command gets its rankings: a server, an exported repository or a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from h2ce.result import Ranking

UrlOption = Annotated[str | None, Option(metavar="HOST:PORT", help="A server's gRPC port.")]
RepositoryOption = Annotated[
    Path | None, Option(metavar="DIR", help="Run an exported repository in this process.")
]
ModelOption = Annotated[
    str | None, Option(help="Run a Hub id or folder in this process.", show_default="starter")
]
DeviceOption = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N.", show_default="cpu, or the repository's")
]


@dataclass(frozen=True)
class Source:
    url: str | None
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

    @contextmanager
    def opened(self) -> Iterator[Callable[..., Ranking]]:
        if self.url is not None:
            from h2ce.client import Client

            with Client(self.url) as client:
                yield client.rerank
            return

        from h2ce.repository import Repository
        from h2ce.reranker import Reranker

        model = Repository.open(self.repository).folder if self.repository else self.model
        yield Reranker(model or "starter", self.format, self.device).rerank
