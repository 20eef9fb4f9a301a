"""Rows gathered into searches: a row for each result, or events that a search's id joins."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import INSPECT, Reading
from h2ce.data.files.records import Row, Tally, blamed_on
from h2ce.data.files.results import Fields, ResultReader
from h2ce.fields import columns
from h2ce.fields.cells import Notation, id_in, items_in
from h2ce.fields.columns import REQUEST_FIELDS, USER_FIELDS, key_of, unwrapped
from h2ce.fields.position import origin_in
from h2ce.terminal.tables import printable

OF_THE_ENGINE = ["score"]
_SHARED_BY_ROWS = "query", *USER_FIELDS


@dataclass(slots=True)
class Search:
    where: str
    cells: Fields
    """Those of its first row, and of any record of the search itself."""
    own: Fields
    """Its id, its query, its user's position and the like."""
    results: list[Fields] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    """Where each result is."""
    clicks: list[Row] = field(default_factory=list)
    lists: dict[Any, Any] = field(default_factory=dict)
    """The ids that the engine returned, by page."""


def searches_in(
    path: Path, rows: Callable[[], Iterable[Row]], reading: Reading, are_events: bool
) -> list[Search]:
    """The rows are streamed. Only a number whose decimal mark is in doubt has them read again."""
    read, tally = ResultReader(path, reading, REQUEST_FIELDS, are_events), Tally(path)
    notation = Notation(lambda: (cells for _, cells in rows()))
    if are_events:
        searches = _joined(rows(), read, notation, tally, reading)
    else:
        searches = _grouped(rows(), read, notation)
    _check_columns(path, read.headings)
    read.file.check_unread(but=OF_THE_ENGINE)
    if not reading.places:
        shown = (row for each in searches for row in zip(each.rows, each.results, strict=True))
        read.file.count_unplaced(shown, tally)
    tally.print()
    if are_events and not searches:
        raise InvalidRequestError(
            f"{path} does not say what was shown and not clicked. Events need a `query_id`, and "
            "either impressions or a record of each search with its `shown_ids`; --column "
            f"impression_action=NAME names the impressions{INSPECT}"
        )
    return searches


def _grouped(rows: Iterable[Row], read: ResultReader, notation: Notation) -> list[Search]:
    searches: dict[tuple[str, ...], Search] = {}
    for where, cells in rows:
        own, result = read.search(where, cells, notation), read.result(where, cells, notation)
        if "shown_at" in result and "query_id" not in own:  # A log has one query again and again.
            own = own | {"query_id": own.get("session_id")}
        key = str(own.get("query_id")), *map(str, map(own.get, _SHARED_BY_ROWS))
        if (search := searches.get(key)) is None:
            search = searches[key] = Search(where, in_any_spelling(cells), own)
        search.results.append(result)
        search.rows.append(where)
    return list(searches.values())


def _joined(
    rows: Iterable[Row], read: ResultReader, notation: Notation, tally: Tally, reading: Reading
) -> list[Search]:
    """Events may come in any order, and any of a search's records may give its query."""
    searches, chosen = dict[object, Search](), reading.chosen_actions
    for where, cells in rows:
        own = read.search(where, cells, notation)
        action = str(own.get("action") or "search")
        kind, ids = columns.kind_of_action(action, chosen), own.get("shown_ids")
        kind = "search" if ids and kind != "click" else kind
        if not kind or (kind == "search" and not ids and "query" not in own):
            tally.add(f"`{action[:40]}` events, left out", where)
            continue
        if kind == "click" and key_of(action) != "click":
            tally.add(f"`{action[:40]}` events, counted as clicks", where)
        if "query_id" not in own and not {"session_id", "query"} <= own.keys():
            tally.add("events with no `query_id`, left out", where)
            continue
        key = id_in(own.get("query_id")) or (id_in(own["session_id"]), own["query"])
        if (search := searches.get(key)) is None:
            search = searches[key] = Search(where, in_any_spelling(cells), own)
        search.own = own | search.own
        if kind == "search":
            _add_record(search, where, cells, own)
            if ids and search.lists.setdefault(id_in(search.cells.pop("page", None)), ids) != ids:
                tally.add("second lists of ids for one page of a search, left out", where)
        elif kind == "click":
            search.clicks.append((where, read.result(where, cells, notation)))
        else:
            search.results.append(read.result(where, cells, notation))
            search.rows.append(where)
    # An engine lists all that it returned, which may be more than the page showed.
    has_impressions = any(each.results for each in searches.values())
    clicks = (click for each in searches.values() for _, click in each.clicks)
    top = 0 if any(id_in(each.get("shown_at")) == "0" for each in clicks) else 1
    for search in searches.values():
        for page, ids in () if has_impressions else search.lists.items():
            listed = enumerate(ids if isinstance(ids, list) else items_in(ids), top)
            of_page = {"page": page} if page else {}
            search.results += [{"id": each, "shown_at": rank} | of_page for rank, each in listed]
            search.rows = [search.where] * len(search.results)
        _mark_clicks(search, tally)
        if not (search.results and "query" in search.own):
            tally.add("searches with no query or with nothing shown, left out", search.where)
    return [each for each in searches.values() if each.results and "query" in each.own]


def _add_record(search: Search, where: str, cells: Fields, own: Fields) -> None:
    """It wins over the events. It describes no place, so any position in it is the user's."""
    search.own |= own
    search.cells |= in_any_spelling(cells)
    if own.keys().isdisjoint(USER_FIELDS):
        with blamed_on(where):
            point = origin_in({unwrapped(key): cell for key, cell in cells.items()}, "")
        search.own |= {"user_lat": point.lat, "user_lon": point.lon} if point else {}


def _mark_clicks(search: Search, tally: Tally) -> None:
    for result in search.results:
        result["clicked"] = False
    for where, click in search.clicks:
        matches = search.results if click.keys() & {"id", "name", "shown_at"} else []
        is_known, page = False, id_in(click.get("page"))
        matches = [each for each in matches if page == id_in(each.get("page"))] or matches
        for key in "id", "name", "shown_at":  # Each later key only narrows what an earlier found.
            if (value := id_in(click.get(key))) and matches and key in matches[0]:
                same = [each for each in matches if id_in(each.get(key)) == value]
                matches, is_known = same or (matches if is_known else []), True
        if matches and is_known:
            matches[0]["clicked"] = True
        else:
            tally.add("clicks on nothing that was shown, left out", where)


def _check_columns(path: Path, headings: Iterable[str]) -> None:
    fields = {h: column.field for h in headings if (column := columns.column_of(h))}
    if "query" not in fields.values():
        flags = columns.likely_flag("query", headings)
        raise InvalidRequestError(printable(f"{path} has no `query`; pass {flags}{INSPECT}"))
    # A request's `position` is the user's, but in a row it may be either's.
    points = {heading: field for heading, field in fields.items() if field in ("lat", "lon")}
    doubtful = {h: field for h, field in points.items() if key_of(h).startswith("position_")}
    if 0 < len(doubtful) < len(points) and not {*fields.values()} & {*USER_FIELDS, "distance_km"}:
        flags = " ".join(columns.flags_for(h, f"user_{field}") for h, field in doubtful.items())
        fault = f"{path} has two positions in a row; if this one is the user's, pass {flags}"
        raise InvalidRequestError(printable(fault + INSPECT))


def in_any_spelling(record: Fields) -> Fields:
    """So that `Open Now` is also `open now` and `open_now`. A key as it is written wins."""
    return {
        spelling: value
        for spelling, key in _spellings(tuple(record))
        if (value := record[key]) is not None
    }


@lru_cache(maxsize=256)
def _spellings(keys: tuple[str, ...]) -> Iterable[tuple[str, str]]:
    def spelt() -> Iterator[tuple[str, str]]:
        yield from ((key_of(unwrapped(key)), key) for key in keys)
        yield from ((key.strip().lower(), key) for key in keys)
        yield from zip(keys, keys, strict=True)

    return dict(spelt()).items()
