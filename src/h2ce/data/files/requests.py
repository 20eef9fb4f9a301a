"""Requests in a file: JSON, or a table with a row for each candidate."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import POSITION_MARK
from h2ce.api.limits import MAX_CANDIDATES
from h2ce.api.request import EncodedRequest
from h2ce.data.files.places import PlaceReader
from h2ce.data.files.records import BadRecord, Row, scan_json
from h2ce.data.files.spelling import Respeller
from h2ce.data.files.table import read_table

_OWN_KEYS = "query", "candidates", "id", "position"


class Request(msgspec.Struct):
    """Its candidates are checked when a format reads them."""

    query: str
    candidates: list[Any]
    id: Any = None
    position: Any = None
    fields: dict[str, Any] = {}
    """The whole record, with the keys that ranking ignores, such as `intent`."""

    def encoded(self, top_k: int | None = None, exact: bool = False) -> EncodedRequest:
        return EncodedRequest.from_arguments(
            self.query, self.candidates, self.position, top_k, exact=exact
        )


def read_requests(path: Path) -> Iterator[tuple[str, Request]]:
    """Yield each after its place in the file, which later errors should quote."""
    for where, request in scan_requests(path):
        if isinstance(request, BadRecord):
            raise InvalidRequestError(f"{where}: {request.cause}")
        yield where, request


def scan_requests(path: Path) -> Iterator[tuple[str, Request | BadRecord]]:
    """As `read_requests`, but those after a bad one still follow."""
    is_table = path.suffix.lower() in (".csv", ".tsv")
    respell = Respeller(path)
    for where, record in _grouped_rows(path) if is_table else scan_json(path):
        if isinstance(record, BadRecord):
            yield where, record
            continue
        try:
            yield where, _request(record, respell)
        except (InvalidRequestError, msgspec.ValidationError, UnicodeError) as error:
            yield where, BadRecord(str(error), record.get("id"))


def _request(record: dict[str, Any], respell: Respeller) -> Request:
    keys = _in_lower_case_too(record)
    request = msgspec.convert({key: keys[key] for key in _OWN_KEYS if key in keys}, Request)
    request.fields = keys
    if request.position is None and keys.get("user_lat") is not None:
        request.position = {
            key[5:]: value for key, value in keys.items() if key.startswith("user_l")
        }
    if len(request.candidates) > MAX_CANDIDATES:
        return request  # It will be refused, and the sooner the better.
    knows_position = bool(request.position) or POSITION_MARK in request.query
    respell(request.candidates, request.position, knows_position)
    return request


def _grouped_rows(path: Path) -> list[Row]:
    """Columns that may be none of our fields also pass as they are, for a user's own format."""
    rows = read_table(path, needed_field="query")
    reader = PlaceReader(path, rows, ignored=("score", "position"))  # The search engine's.
    ours = {heading for heading, column in reader.columns.items() if column.is_sure}
    requests: dict[tuple[Any, ...], Row] = {}
    for where, cells in rows:
        place = reader((where, cells))
        others = _in_lower_case_too(
            {k: cell for k, cell in cells.items() if cell and k not in ours}
        )
        shared = tuple(
            place.pop(key, None) for key in ("query_id", "query", "user_lat", "user_lon")
        )
        request_id, query, lat, lon = shared
        position = None if (lat, lon) == (None, None) else [lat, lon]
        request = {"id": request_id, "query": query, "position": position, "candidates": []}
        requests.setdefault(shared, (where, others | request))[1]["candidates"].append(
            others | place
        )
    return list(requests.values())


def _in_lower_case_too(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()} | record
