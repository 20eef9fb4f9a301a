"""Requests in a file: a record for each, or a row for each candidate."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import split_position
from h2ce.api.limits import MAX_CANDIDATES
from h2ce.api.request import EncodedRequest, lat_lon
from h2ce.data.files.places import PlaceReader
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import BadRecord, Row, Scanned, note
from h2ce.data.files.rows import as_rows, one_row, scan_records
from h2ce.data.files.spelling import Respeller
from h2ce.data.files.table import read_table
from h2ce.fields.columns import (
    JUDGING_FIELDS,
    USER_FIELDS,
    column_of,
    flags_for,
    key_of,
    likely_heading,
)
from h2ce.fields.position import origin_in
from h2ce.terminal.tables import printable

_OWN_KEYS = "query", "candidates", "id", "position"
_SHARED_BY_ROWS = "query_id", "query", *USER_FIELDS
_CHOSEN_OF_A_REQUEST = "query", "candidates", "position", "weight"


class Request(msgspec.Struct):
    """Its candidates are checked when a format reads them."""

    query: str
    candidates: list[Any]
    id: Any = None
    position: Any = None
    fields: dict[str, Any] = {}
    """The whole record, with the keys that ranking ignores, such as `intent`."""
    rows: list[str] = []
    """In a table: where each candidate is."""

    def encoded(self, top_k: int | None = None, exact: bool = False) -> EncodedRequest:
        return EncodedRequest.from_arguments(
            self.query, self.candidates, self.position, top_k, exact=exact
        )


def read_requests(path: Path, reading: Reading = AS_IT_IS) -> Iterator[tuple[str, Request]]:
    """Yield each after its place in the file, which later errors should quote."""
    for where, request in scan_requests(path, reading):
        if isinstance(request, BadRecord):
            raise InvalidRequestError(f"{where}: {request.cause}")
        yield where, request


def scan_requests(
    path: Path, reading: Reading = AS_IT_IS
) -> Iterator[tuple[str, Request | BadRecord]]:
    """As `read_requests`, but those after a bad one still follow."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return _grouped_rows(path, read_table(path, "query", reading), reading)
    rest = scan_records(path, reading)
    records = chain(first := list(islice(rest, 1)), rest)
    if any(isinstance(record, dict) and _is_a_row(record, reading) for _, record in first):
        return _grouped_rows(path, list(as_rows(path, records, reading, one_row)), reading)
    return _whole_requests(path, records, reading)


def _is_a_row(record: dict[str, Any], reading: Reading) -> bool:
    """A warehouse exports a log, or labels, with a record for each result."""
    headings = list(map(reading.heading_for, record))
    fields = {column.field for heading in headings if (column := column_of(heading))}
    return "candidates" not in map(key_of, headings) and not fields.isdisjoint(JUDGING_FIELDS)


def _whole_requests(
    path: Path, records: Iterable[Scanned], reading: Reading
) -> Iterator[tuple[str, Request | BadRecord]]:
    respell = Respeller(path, reading)
    for where, record in records:
        if isinstance(record, BadRecord):
            yield where, record
            continue
        try:
            yield where, _request(record, reading, respell)
        except (InvalidRequestError, msgspec.ValidationError, UnicodeError) as error:
            yield where, BadRecord(str(error), record.get("id"))
    reading.check_found(path, respell.headings)


def _request(record: dict[str, Any], reading: Reading, respell: Respeller) -> Request:
    keys = _by_our_keys_too(record)
    for field in _CHOSEN_OF_A_REQUEST:
        if (chosen := reading.columns.get(field)) in keys:
            keys[field] = respell.headings[chosen] = keys[chosen]
    if "query" in keys and "candidates" not in keys:
        raise InvalidRequestError(
            "it has no `candidates`; name their key with --column candidates=KEY, or, if each "
            "record is one result, pass --column clicked=KEY or --column label=KEY"
        )
    request = msgspec.convert({key: keys[key] for key in _OWN_KEYS if key in keys}, Request)
    request.fields = keys
    request.position = lat_lon(request.position or origin_in(record, request.query))
    if len(request.candidates) <= MAX_CANDIDATES:  # More will be refused, the sooner the better.
        respell(
            request.candidates, bool(request.position) or bool(split_position(request.query)[1])
        )
    return request


def _grouped_rows(
    path: Path, rows: list[Row], reading: Reading
) -> Iterator[tuple[str, Request | BadRecord]]:
    """Columns that may be none of our fields also pass as they are, for `evaluate --by`.

    A `score` is the search engine's.
    """
    reader = PlaceReader(path, rows, reading, ignored_headings=["score"])
    _check_whose_position(path, reader)
    if "query" not in reader.fields and (likely := likely_heading("query", reader.unread)):
        raise InvalidRequestError(
            printable(f"{path} has no `query`; pass {flags_for(likely, ['query'])}")
        )
    if "name" not in reader.fields and (likely := likely_heading("name", reader.unread)):
        note(path, f"no column is read as the name; if one is, pass {flags_for(likely, ['name'])}")
    ours = {heading for heading, column in reader.columns.items() if column.is_sure}
    ours |= reader.own.fields.keys()
    requests: dict[tuple[Any, ...], Request] = {}
    for where, cells in rows:
        place = reader((where, cells))
        others = _by_our_keys_too(
            {k: cell for k, cell in cells.items() if cell not in ("", None) and k not in ours}
        )
        if "shown_at" in place:  # In a log, one query comes again and again.
            place.setdefault("query_id", place.get("session_id"))
        shared = tuple(place.pop(key, None) for key in _SHARED_BY_ROWS)
        if shared not in requests:
            request_id, query, *of_user = shared
            position = dict(zip(USER_FIELDS, of_user, strict=True))
            # A row's weight is its candidate's alone.
            fields = others | {"id": request_id, "query": query, "weight": None}
            requests[shared] = Request(query, [], request_id, position, fields, [])
        requests[shared].candidates.append(others | place)
        requests[shared].rows.append(where)
    for request in requests.values():
        try:
            if request.query is None:
                raise InvalidRequestError("it has no `query`")
            request.position = lat_lon(origin_in(request.position, ""))
            yield request.rows[0], request
        except InvalidRequestError as error:
            yield request.rows[0], BadRecord(str(error), request.id)
    reader.note_unplaced()
    if "lat" in reader.fields and not reader.fields & {*USER_FIELDS, "distance_km"}:
        note(path, "coordinates give no distance without `user_lat` and `user_lon`")


def _check_whose_position(path: Path, reader: PlaceReader) -> None:
    """A request's `position` is the user's, but in a row it may be either's."""
    points = {h: c.field for h, c in reader.columns.items() if c.field in ("lat", "lon")}
    doubtful = {h: field for h, field in points.items() if key_of(h).startswith("position_")}
    if 0 < len(doubtful) < len(points) and not reader.fields & {*USER_FIELDS, "distance_km"}:
        flags = " ".join(flags_for(h, [f"user_{field}"]) for h, field in doubtful.items())
        raise InvalidRequestError(
            printable(f"{path} has two positions in a row; if this one is the user's, pass {flags}")
        )


def _by_our_keys_too(record: dict[str, Any]) -> dict[str, Any]:
    """So that `Open Now` is also `open now` and `open_now`."""
    lower = {key.strip().lower(): value for key, value in record.items()}
    return {key_of(key): value for key, value in record.items()} | lower | record
