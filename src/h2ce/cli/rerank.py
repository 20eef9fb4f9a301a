from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from h2ce.cli.options import FormatOption, TopKOption
from h2ce.errors import InvalidRequestError
from h2ce.limits import DEFAULT_TOP_K
from h2ce.result import Ranking


def rerank(
    file: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="Requests, as JSON or JSON Lines.")
    ],
    url: Annotated[str | None, Option(metavar="HOST:PORT", help="A server's gRPC port.")] = None,
    repository: Annotated[
        Path | None, Option(metavar="DIR", help="Run an exported repository in this process.")
    ] = None,
    model: Annotated[
        str | None, Option(help="Run a Hub id or folder in this process.", show_default="starter")
    ] = None,
    format: FormatOption = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N.", show_default="cpu, or the repository's")
    ] = None,
    top_k: TopKOption = DEFAULT_TOP_K,
    half_matrix: Annotated[
        bool, Option("--half-matrix", help="Score each pair in one order only.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON a request.")] = False,
    rows: Annotated[int, Option(min=1, help="The most rows in a table.")] = 15,
) -> None:
    """Rerank each request in a file, on a server or in this process."""
    from h2ce.cli.output import print_json, print_json_error, print_table
    from h2ce.json_files import BadRecord, Request, scan_records
    from h2ce.progress import console
    from h2ce.terminal import printable

    if sum(source is not None for source in (url, repository, model)) > 1:
        raise BadParameter("give only one of --url, --repository and --model")
    if format is not None and model is None:
        raise BadParameter("--format goes with --model; a server or a repository has its own")
    if device is not None and url is not None:
        raise BadParameter("--device does not go with --url; a server has its own")
    requests = list(scan_records(file, Request))
    if not requests:
        raise InvalidRequestError(f"{file} holds no request")

    failed = False
    with ExitStack() as stack:
        rerank = _open(stack, url, repository, model, format, device)
        for where, request in requests:
            try:
                if isinstance(request, BadRecord):
                    raise InvalidRequestError(request.cause)
                ranking = rerank(
                    request.query, request.candidates, request.position, top_k, half_matrix
                )
            except InvalidRequestError as error:
                failed = True
                console.print(printable(f"h2ce: {where}: {error}"))
                if as_json:
                    print_json_error(request.id, error)
                continue
            if as_json:
                print_json(request, ranking)
            else:
                print_table(request, ranking, rows)
    if failed:
        raise Exit(1)


def _open(
    stack: ExitStack,
    url: str | None,
    folder: Path | None,
    model: str | None,
    format: str | None,
    device: str | None,
) -> Callable[..., Ranking]:
    if url is not None:
        from h2ce.client import Client

        return stack.enter_context(Client(url)).rerank

    from h2ce.repository import Repository
    from h2ce.reranker import Reranker

    if folder is not None:
        return Reranker(Repository.open(folder).folder, device=device).rerank
    return Reranker(model or "starter", format, device).rerank
