"""Requests in a file: a record for each, or a row for each candidate."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import split_position
from h2ce.api.limits import MAX_CANDIDATES
from h2ce.data.files.places import FilePlaces
from h2ce.data.files.reading import AS_IT_IS, INSPECT, Reading, suffix_of
from h2ce.data.files.records import BadRecord, Row, Scanned, note
from h2ce.data.files.rows import as_rows, scan_records
from h2ce.data.files.table import TABLE_SUFFIXES, read_table
from h2ce.fields import columns
from h2ce.fields.columns import JUDGING_FIELDS, USER_FIELDS, column_of, flags_for, key_of
from h2ce.fields.nesting import flattened
from h2ce.fields.position import origin_in
from h2ce.pipeline.request import EncodedRequest, lat_lon
from h2ce.terminal.tables import printable

_OF_THE_ENGINE = ["score"]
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
    if suffix_of(path) in TABLE_SUFFIXES:
        return _grouped_rows(path, read_table(path, "query", reading), reading)
    rest = scan_records(path, reading)
    records = chain(first := list(islice(rest, 1)), rest)
    if any(isinstance(record, dict) and _is_a_row(record, reading) for _, record in first):
        return _grouped_rows(path, list(as_rows(path, records, reading)), reading)
    return _whole_requests(path, records, reading)


def _is_a_row(record: dict[str, Any], reading: Reading) -> bool:
    """A warehouse exports a log, or labels, with a record for each result."""
    headings = list(map(reading.heading_for, record))
    fields = {column.field for heading in headings if (column := column_of(heading))}
    return "candidates" not in map(key_of, headings) and not fields.isdisjoint(JUDGING_FIELDS)


def _whole_requests(
    path: Path, records: Iterable[Scanned], reading: Reading
) -> Iterator[tuple[str, Request | BadRecord]]:
    file, lacks_position = FilePlaces(path, reading, [*JUDGING_FIELDS, "weight"]), False
    headings: dict[str, Any] = {}
    for where, record in records:
        if isinstance(record, BadRecord):
            yield where, record
            continue
        try:
            request, rows = _request(record, reading, headings)
            knows_origin = bool(request.position or split_position(request.query)[1])
            places = file.read([(f"candidate {i}", row) for i, row in rows.items()], knows_origin)
            for (index, row), place in zip(rows.items(), places, strict=True):
                request.candidates[index] = file.candidate(row, place)
                lacks_position |= "lat" in place and not (knows_origin or "distance_km" in place)
            yield where, request
        except (InvalidRequestError, msgspec.ValidationError, UnicodeError) as error:
            yield where, BadRecord(str(error), record.get("id"))
    reading.check_found(path, headings)
    file.check_unread(refuses=False, but=_OF_THE_ENGINE)
    if lacks_position:
        note(path, "coordinates give no distance without a `position`")


def _request(
    record: dict[str, Any], reading: Reading, headings: dict[str, Any]
) -> tuple[Request, dict[int, dict[str, Any]]]:
    """And, by their index, the candidates that are objects. `headings` gains their keys."""
    keys = _by_our_keys_too(record)
    for field in _CHOSEN_OF_A_REQUEST:
        if (chosen := reading.columns.get(field)) in keys:
            keys[field] = headings[chosen] = keys[chosen]
    if "query" in keys and "candidates" not in keys:
        raise InvalidRequestError(
            "it has no `candidates`; name their key with --column candidates=KEY, or, if each "
            "record is one result, pass --column clicked=KEY or --column label=KEY"
        )
    request = msgspec.convert({key: keys[key] for key in _OWN_KEYS if key in keys}, Request)
    request.fields = keys
    request.position = lat_lon(request.position or origin_in(record, request.query))
    is_too_many = len(request.candidates) > MAX_CANDIDATES  # They will be refused, unread.
    candidates = enumerate(() if is_too_many else request.candidates)
    rows = {index: flattened(each) for index, each in candidates if isinstance(each, dict)}
    headings |= {heading: None for row in rows.values() for heading in row}
    return request, {index: reading.renamed(row) for index, row in rows.items()}


def _grouped_rows(
    path: Path, rows: list[Row], reading: Reading
) -> Iterator[tuple[str, Request | BadRecord]]:
    """Columns that are none of our fields pass as they are, for `evaluate --by`."""
    file = FilePlaces(path, reading, columns.REQUEST_FIELDS)
    headings = {heading: None for _, cells in rows for heading in cells}
    fields = {heading: column.field for heading in headings if (column := column_of(heading))}
    gives_distance = bool({*fields.values()} & {*USER_FIELDS, "distance_km"})
    if "query" not in fields.values():
        flags = columns.likely_flag("query", headings)
        raise InvalidRequestError(printable(f"{path} has no `query`; pass {flags}{INSPECT}"))
    if not gives_distance:
        _check_whose_position(path, fields)
    places = file.read(rows)
    file.check_unread(but=_OF_THE_ENGINE)
    requests: dict[tuple[str, ...], Request] = {}
    for (where, cells), place in zip(rows, places, strict=True):
        if "shown_at" in place:  # In a log, one query comes again and again.
            place.setdefault("query_id", place.get("session_id"))
        request_id, query, *of_user = shared = [place.pop(key, None) for key in _SHARED_BY_ROWS]
        filled = {key: cell for key, cell in cells.items() if cell is not None}
        if (key := tuple(map(str, shared))) not in requests:
            position = dict(zip(USER_FIELDS, of_user, strict=True))
            # A row's weight is its candidate's alone.
            own = _by_our_keys_too(filled) | {"id": request_id, "query": query, "weight": None}
            requests[key] = Request(query, [], request_id, position, own, [])
        requests[key].candidates.append(file.candidate(filled, place))
        requests[key].rows.append(where)
    for request in requests.values():
        try:
            if request.query is None:
                raise InvalidRequestError("it has no `query`")
            request.position = origin_in(request.position, "")
            yield request.rows[0], request
        except InvalidRequestError as error:
            yield request.rows[0], BadRecord(str(error), request.id)
    file.count_unplaced(rows, places)
    if not gives_distance and any("lat" in place for place in places):
        note(path, "coordinates give no distance without `user_lat` and `user_lon`")


def _check_whose_position(path: Path, fields: dict[str, str]) -> None:
    """A request's `position` is the user's, but in a row it may be either's."""
    points = {heading: field for heading, field in fields.items() if field in ("lat", "lon")}
    doubtful = {h: field for h, field in points.items() if key_of(h).startswith("position_")}
    if 0 < len(doubtful) < len(points):
        flags = " ".join(flags_for(h, f"user_{field}") for h, field in doubtful.items())
        fault = f"{path} has two positions in a row; if this one is the user's, pass {flags}"
        raise InvalidRequestError(printable(fault + INSPECT))


def _by_our_keys_too(record: dict[str, Any]) -> dict[str, Any]:
    """So that `Open Now` is also `open now` and `open_now`."""
    lower = {key.strip().lower(): value for key, value in record.items()}
    return {key_of(key): value for key, value in record.items()} | lower | record
