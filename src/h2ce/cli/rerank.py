from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from h2ce.cli.options import FormatOption, TopKOption
from h2ce.cli.source import DeviceOption, ModelOption, RepositoryOption, Source, UrlOption
from h2ce.errors import InvalidRequestError
from h2ce.limits import DEFAULT_TOP_K


def rerank(
    file: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="Requests, as JSON or JSON Lines.")
    ],
    url: UrlOption = None,
    repository: RepositoryOption = None,
    model: ModelOption = None,
    format: FormatOption = None,
    device: DeviceOption = None,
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

    source = Source(url, repository, model, format, device)
    requests = list(scan_records(file, Request))
    if not requests:
        raise InvalidRequestError(f"{file} holds no request")

    failed = False
    with source.opened() as rerank:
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
