import re
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import LatLon, checked_point, split_position
from h2ce.api.limits import (
    DEFAULT_TIMEOUT_SECONDS,
    MAX_CATALOGUE_PLACES,
    MAX_EXPLAINED_REQUESTS,
)
from h2ce.cli import options
from h2ce.cli.source import Source
from h2ce.data.files.reading import INSPECT

if TYPE_CHECKING:
    from h2ce.data.files.requests import Request


def rerank(
    file: Annotated[
        Path | None,
        Argument(exists=True, dir_okay=False, help="A file of requests: JSON, a table or Parquet."),
    ] = None,
    places: Annotated[
        Path | None,
        Option(
            exists=True, dir_okay=False, help="Rank every place in this catalogue, for --query."
        ),
    ] = None,
    query: Annotated[str | None, Option(help="What to look for among --places.")] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON", help="Where the user is.")] = None,
    url: options.Url = None,
    served_model: options.ServedModel = None,
    tls: options.UseTls = False,
    tls_ca: options.TlsCa = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT_SECONDS,
    repository: options.Repository = None,
    model: options.LocalModel = None,
    format: options.Format = None,
    device: options.Device = None,
    top_k: options.TopK = None,
    exact: options.Exact = False,
    half_matrix: Annotated[
        bool, Option("--half-matrix", help="Compare each pair in one order only.")
    ] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print one line of JSON for each request.")
    ] = False,
    html: Annotated[
        Path | None, Option(dir_okay=False, help="Also write a page that explains each ranking.")
    ] = None,
    rows: Annotated[int, Option(min=1, help="Print at most so many results for a request.")] = 15,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Rerank requests, or a catalogue of places."""
    from h2ce.cli.output import print_json, print_json_error, print_table
    from h2ce.client.catalogue import rank_all
    from h2ce.data.files.catalogue import places_by_row
    from h2ce.data.files.records import BadRecord, located
    from h2ce.data.files.requests import scan_requests
    from h2ce.terminal.progress import console
    from h2ce.terminal.tables import printable

    source = Source(url, tls, tls_ca, timeout, repository, model, format, device, served_model)
    reading = options.reading(column, encoding)
    is_catalogue = places and query is not None and not file
    if not (is_catalogue or (file and (places, query, near) == (None, None, None))):
        raise BadParameter("give a FILE of requests, or else --places with --query")
    if html and html.exists() and html.samefile(file or places or ""):
        raise BadParameter("--html would write over the file that is being read")

    failed, ranked = False, []
    with ExitStack() as stack:
        opened = cache(lambda: stack.enter_context(source.opened()))
        reading = replace(reading, format=lambda: opened().model_info().format)
        requests: list[tuple[str, Request | BadRecord]] = []
        rows_in_file: list[int] = []
        if file:
            requests = list(scan_requests(file, reading))
        elif places and query is not None:
            position = position_in(near)
            by_row = places_by_row(places, MAX_CATALOGUE_PLACES, reading)
            rows_in_file, found = list(by_row), list(by_row.values())
            requests = [(str(places), _catalogue_request(places, found, query, position))]
        if not requests:
            raise InvalidRequestError(f"{file} holds no request")
        if html and len(requests) > MAX_EXPLAINED_REQUESTS:
            raise BadParameter(f"--html takes at most {MAX_EXPLAINED_REQUESTS} requests")
        reranker = opened()
        for where, request in requests:
            try:
                if isinstance(request, BadRecord):
                    raise InvalidRequestError(request.cause)
                ask = partial(
                    reranker.rerank,
                    request.query,
                    position=request.position,
                    half_matrix=half_matrix,
                    exact=exact,
                )
                candidates = request.candidates
                ranking = (
                    rank_all(ask, candidates, top_k) if places else ask(candidates, top_k=top_k)
                )
            except InvalidRequestError as error:
                failed = True
                lines = () if isinstance(request, BadRecord) else request.rows
                console.print(printable(f"h2ce: {located(error, where, lines)}"))
                if as_json:
                    print_json_error(request.id, error)
                continue
            if as_json:
                print_json(request, ranking, rows_in_file)
            else:
                print_table(request, ranking, rows)
            ranked += [(request, ranking)] if html else []
        if html and ranked:
            from h2ce.explain.page import write_page

            write_page(html, reranker.model_info(), ranked)
    if failed:
        raise Exit(1)


def position_in(near: str | None) -> LatLon | None:
    if near is None:
        return None
    text = near.strip("()[] ")
    # A comma parts the two, unless something else does and leaves it to be a decimal mark.
    parts = re.split(r",?\s+|\s*;\s*", text) if re.search(r"[\s;]", text) else text.split(",")
    try:
        lat, lon = (float(part.replace(",", ".")) for part in parts if part)
        return checked_point(lat, lon)
    except InvalidRequestError as error:
        raise BadParameter(f"--near: {error}") from None
    except ValueError:
        raise BadParameter("--near takes latitude and longitude, such as 48.137,11.576") from None


def _catalogue_request(
    path: Path, places: list[dict[str, Any]], query: str, position: LatLon | None
) -> "Request":
    from h2ce.data.files.requests import Request
    from h2ce.terminal.progress import console

    located, measured = (any(key in place for place in places) for key in ("lat", "distance_km"))
    if position and not (located or measured):
        raise InvalidRequestError(
            f"--near needs coordinates, and no place in {path} has them; name their columns with "
            f"--column lat=HEADING --column lon=HEADING{INSPECT}"
        )
    if position and measured:
        console.print(f"{path}: where a place has a distance of its own, that wins over --near")
    if located and not (position or measured or split_position(query)[1]):
        console.print(f"{path}: without --near, no distance is known, and none counts")
    return Request(query, places, position=position)
