"""Requests in a file: a record for each, or a row for each candidate."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import split_position
from h2ce.api.limits import MAX_CANDIDATES
from h2ce.data.files.lookup import lookup_for
from h2ce.data.files.reading import AS_IT_IS, Reading, suffix_of
from h2ce.data.files.records import BadRecord, Row, Scanned, Tally, note
from h2ce.data.files.results import ResultReader
from h2ce.data.files.rows import as_rows, scan_records
from h2ce.data.files.searches import OF_THE_ENGINE, Search, in_any_spelling, searches_in
from h2ce.data.files.table import TABLE_SUFFIXES, read_table
from h2ce.fields.cells import Notation, id_in
from h2ce.fields.columns import JUDGING_FIELDS, SHOWING_FIELDS, USER_FIELDS, column_of, key_of
from h2ce.fields.nesting import flattened
from h2ce.fields.position import origin_in
from h2ce.pipeline.request import EncodedRequest, lat_lon

_OWN_KEYS = "query", "candidates", "id", "position"
_CHOSEN_OF_A_REQUEST = "query", "candidates", "position", "weight", "shuffled"
_RECORDS_TO_TELL_BY = 1000
_OF_EVENTS, _OF_A_SEARCH = {"action", "shown_ids"}, {"query_id", "session_id"}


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
    unknown: list[dict[str, Any]] = []
    """Results that were left out, since the catalogue lacks them. They still took up ranks."""

    @property
    def records(self) -> list[dict[str, Any]]:
        """The candidates, of which one that is only text has no keys."""
        return [each if isinstance(each, dict) else {} for each in self.candidates]

    def encoded(self, top_k: int | None = None, exact: bool = False) -> EncodedRequest:
        return EncodedRequest.from_arguments(
            self.query, self.candidates, self.position, top_k, exact=exact
        )


def read_requests(path: Path, reading: Reading = AS_IT_IS) -> Iterator[tuple[str, Request]]:
    """Yield each after its place in the file, which later errors should quote."""
    places: Mapping[str | None, dict[str, Any]] = {}
    if reading.places:
        places, reading = lookup_for(path, reading.places, reading)
    tally, telling = Tally(path), {"name", "text", *reading.keys_of_model} - {"distance_km"}
    has_ids = has_fields = has_position = False
    for where, request in scan_requests(path, reading):
        if isinstance(request, BadRecord):
            raise InvalidRequestError(f"{where}: {request.cause}")
        has_ids = has_ids or any("id" in each for each in request.records)
        if places:
            _look_up(where, request, places, telling, tally)
        has_fields = has_fields or not all(map(telling.isdisjoint, request.records))
        has_position = has_position or _knows_origin(request)
        yield where, request
    tally.print()
    if places and not has_fields:
        fault = f"no `id` in {path} is in {reading.places}; --column id=HEADING reads another"
        raise InvalidRequestError(fault)
    if reading.format and has_ids and not has_fields:
        raise InvalidRequestError(
            f"{path} has ids, and none of the fields that the model reads. `train`, `evaluate` and "
            "`distill` look them up in --places CATALOGUE"
        )
    if places and not has_position:
        note(path, "the catalogue gives no distance without `user_lat` and `user_lon`")


def scan_requests(
    path: Path, reading: Reading = AS_IT_IS
) -> Iterator[tuple[str, Request | BadRecord]]:
    """As `read_requests`, but those after a bad one still follow, and ids are not looked up."""
    is_table = suffix_of(path) in TABLE_SUFFIXES

    def rows() -> Iterator[Row]:
        if is_table:
            return read_table(path, "query", reading)
        return as_rows(path, scan_records(path, reading), reading)

    records = rows() if is_table else scan_records(path, reading)

    def headings_of(record: object) -> list[str]:
        own = record if isinstance(record, dict) else {}
        return [*own] if is_table else [*map(reading.heading_for, flattened(own))]

    def fields_of(record: object) -> set[str]:
        return {c.field for c in map(column_of, headings_of(record)) if c} - reading.keys_of_model

    first = list(islice(records, 1))
    record = first[0][1] if first and isinstance(first[0][1], dict) else {}
    headings, fields = headings_of(record), fields_of(record)
    if "action" in fields and "query" not in fields:  # A stray event tells nothing of the file.
        first += islice(records, _RECORDS_TO_TELL_BY)
        fields = next((own for _, each in first if "query" in (own := fields_of(each))), fields)
    # A log of events may start with the record of a search, which lists no places.
    is_bare = not is_table and list not in map(type, record.values()) and "shown_at" not in fields
    is_judged = bool(fields & {*JUDGING_FIELDS} - {"shown_at"})
    are_events = not is_judged and bool(fields & _OF_A_SEARCH and (is_bare or fields & _OF_EVENTS))
    are_rows = are_events or is_judged or "shown_at" in fields
    if is_table or (are_rows and "candidates" not in map(key_of, headings)):
        return _as_requests(path, searches_in(path, rows, reading, are_events))
    return _whole_requests(path, chain(first, records), reading)


def _whole_requests(
    path: Path, records: Iterable[Scanned], reading: Reading
) -> Iterator[tuple[str, Request | BadRecord]]:
    read, lacks_position = ResultReader(path, reading, SHOWING_FIELDS), False
    headings: dict[str, Any] = {}
    for where, record in records:
        if isinstance(record, BadRecord):
            yield where, record
            continue
        try:
            request, rows = _request(record, reading, headings)
            notation, knows_origin = Notation(rows.values), _knows_origin(request)
            for index, row in rows.items():
                result = read.result(f"candidate {index}", row, notation, knows_origin)
                request.candidates[index] = result
            lacks_position = lacks_position or _lacks_position(request)
            yield where, request
        except (InvalidRequestError, msgspec.ValidationError, UnicodeError) as error:
            yield where, BadRecord(str(error), record.get("id"))
    reading.check_found(path, headings)
    read.file.check_unread(refuses=False, but=OF_THE_ENGINE)
    if lacks_position:
        note(path, "coordinates give no distance without a `position`")


def _request(
    record: dict[str, Any], reading: Reading, headings: dict[str, Any]
) -> tuple[Request, dict[int, dict[str, Any]]]:
    """And, by their index, the candidates that are objects. `headings` gains their keys."""
    keys = in_any_spelling(record)
    for field in _CHOSEN_OF_A_REQUEST:
        if (chosen := reading.columns.get(field)) in keys:
            keys[field] = headings[chosen] = keys[chosen]
    if "query" in keys and "candidates" not in keys:
        raise InvalidRequestError(
            "it has no `candidates`; name their key with --column candidates=KEY, or, if each "
            "record is one result, pass --column clicked=KEY or --column label=KEY"
        )
    request = msgspec.convert({key: keys[key] for key in _OWN_KEYS if key in keys}, Request)
    request.fields = keys | {"candidates": request.candidates}
    request.position = lat_lon(request.position or origin_in(record, request.query))
    is_too_many = len(request.candidates) > MAX_CANDIDATES  # They will be refused, unread.
    candidates = enumerate(() if is_too_many else request.candidates)
    rows = {index: flattened(each) for index, each in candidates if isinstance(each, dict)}
    for row in rows.values():
        headings |= row
    return request, {index: reading.renamed(row) for index, row in rows.items()}


def _as_requests(path: Path, searches: list[Search]) -> Iterator[tuple[str, Request | BadRecord]]:
    lacks_position, has_position = False, False
    searches.reverse()  # Each is let go as it is yielded, since a log may be large.
    while searches:
        own = (search := searches.pop()).own
        # A row's weight is its candidate's alone.
        ours = {"id": own.get("query_id"), "query": own.get("query"), "weight": None}
        fields = search.cells | ours | {"shuffled": own.get("shuffled")}
        try:
            if "query" not in own:
                raise InvalidRequestError("it has no `query`")
            position = origin_in({key: own.get(key) for key in USER_FIELDS}, "")
        except InvalidRequestError as error:
            yield search.where, BadRecord(str(error), ours["id"])
            continue
        request = Request(own["query"], search.results, ours["id"], position, fields, search.rows)
        lacks_position = lacks_position or _lacks_position(request)
        has_position = has_position or _knows_origin(request)
        yield search.where, request
    if lacks_position and not has_position:
        note(path, "coordinates give no distance without `user_lat` and `user_lon`")


def _look_up(
    where: str,
    request: Request,
    places: Mapping[str | None, dict[str, Any]],
    telling: set[str],
    tally: Tally,
) -> None:
    """A result of which nothing is known would teach a model nothing true, so it is left out."""
    kept, candidates = [], request.candidates
    row_of = request.rows.__getitem__ if request.rows else partial("{}: candidate {}".format, where)
    for index, own in enumerate(candidates):
        if isinstance(own, dict) and (place := places.get(id_in(own.get("id")))):
            candidates[index] = place | own
        elif isinstance(own, dict) and telling.isdisjoint(own):
            tally.add("results whose id is not in the catalogue, left out", row_of(index))
            request.unknown.append(own)
            continue
        else:
            tally.add("results that are not in the catalogue, with their own fields", row_of(index))
        kept.append(index)
    if len(kept) < len(candidates):
        request.candidates, request.rows = [candidates[i] for i in kept], [*map(row_of, kept)]


def _knows_origin(request: Request) -> bool:
    return bool(request.position or split_position(request.query)[1])


def _lacks_position(request: Request) -> bool:
    places = () if _knows_origin(request) else request.records
    return any("lat" in place and "distance_km" not in place for place in places)
