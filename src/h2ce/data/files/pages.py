"""A click log's requests as pages: where each result was shown, how often, and with what clicks."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.data.clicks import Page
from h2ce.data.files.records import blamed_on
from h2ce.data.files.requests import Request
from h2ce.fields.cells import amount_in, is_blank, shown, yes_or_no

_LOWEST_RANK = 10_000  # So that a time is not taken for one.
_OTHER_COLUMNS = (
    "; --column shown_at=HEADING reads another, and --column label=HEADING reads labels"
)


def pages_of(
    path: Path, found: Sequence[tuple[str, Request]], told_by: str, keys: Collection[str]
) -> list[Page]:
    """`told_by` is the key that marks a click, or `views` for counts. `keys` are the model's."""
    shown_in = [request.records + request.unknown for _, request in found]
    ranks = [[amount_in(each.get("shown_at")) for each in results] for results in shown_in]
    firsts = Counter(min((rank or 0 for rank in own), default=None) for own in ranks)
    top, pages = 0 if firsts[0] > firsts[1] else 1, []
    for (where, request), results, own in zip(found, shown_in, ranks, strict=True):
        with blamed_on(where, request.rows):
            pages.append(_page(request, _slots(results, own, top, keys), told_by, keys))
    if not any(page.clicks.any() for page in pages):
        raise InvalidRequestError(
            f"{path} has no result that was `clicked`; --column clicked=HEADING reads another "
            "key, and --column click_action=NAME another kind of event"
        )
    if all((page.clicks == page.views).all() for page in pages):
        raise InvalidRequestError(
            f"{path} has only results that were clicked; it needs what was shown and not clicked"
        )
    return pages


def _slots(
    results: list[dict[str, Any]], ranks: Sequence[float | None], top: int, keys: Collection[str]
) -> list[tuple[float, int]]:
    """Each result's page of the search, and its rank from 1."""
    slots = []
    for index, (result, rank) in enumerate(zip(results, ranks, strict=True)):
        if rank is None or rank % 1 or not top <= rank <= _LOWEST_RANK:
            given = result.get("shown_at")
            raise InvalidRequestError(
                f"candidate {index} needs a `shown_at` that is its rank on the page, from 1"
                + (_OTHER_COLUMNS if given is None else f", not {str(given)[:40]!r}")
            )
        page = "page" not in keys and amount_in(result.get("page"))
        slots.append((page or 0, int(rank) + 1 - top))
    return slots


def _page(
    request: Request, slots: list[tuple[float, int]], told_by: str, keys: Collection[str]
) -> Page:
    """A row that a join has repeated counts once. Rows of counts add up."""
    results, counts = request.records, list[tuple[float, float]]()
    ranks, slots = _ranks(slots)[: len(results)], slots[: len(results)]
    first_in, are_counts = dict[object, int](), told_by == "views"
    same_as = list(range(len(slots)))
    for index, (result, slot) in enumerate(zip(results, slots, strict=True)):
        try:
            counts.append(_counts(result) if are_counts else (_is_clicked(result, told_by), 1))
        except InvalidRequestError as error:
            raise InvalidRequestError(f"candidate {index}: {error}") from None
        key = (_identity(result, keys) or index) if are_counts else slot
        same_as[index] = first = first_in.setdefault(key, index)
        if first != index and not are_counts:
            # Without an id for the search, a row that comes again may be of another search.
            is_one_page = request.id is not None or not request.rows or counts[first][0]
            identity = _identity(result, keys)
            if not (is_one_page and identity and identity == _identity(results[first], keys)):
                raise InvalidRequestError(
                    f"candidate {index} is shown at {result['shown_at']}, and so is another; each "
                    "page needs a request, or in a table a `query_id` or a `page`, of its own"
                )
            counts[first], counts[index] = max(counts[first], counts[index]), (0, 0)
    is_shuffled = bool(yes_or_no("shuffled", request.fields.get("shuffled")))
    order = np.array(sorted(range(len(slots)), key=slots.__getitem__), int)
    clicks, views = np.array(counts, float).reshape(-1, 2).T
    return Page(request, ranks, clicks, views, np.array(same_as, int), order, is_shuffled)


def _ranks(slots: list[tuple[float, int]]) -> np.typing.NDArray[np.int_]:
    """A later page is logged only if someone opened it, so its ranks start from 1 again."""
    offsets = {}
    for number in {page for page, _ in slots}:
        own = [rank for page, rank in slots if page == number]
        before = min(own) - 1
        offsets[number] = before if before >= max(own) - before else 0
    return np.array([rank - offsets[page] for page, rank in slots], int)


def _is_clicked(result: dict[str, Any], key: str) -> bool:
    if key == "clicks" and (amount_in(result.get(key)) or 0) > 1:
        raise InvalidRequestError("a count of `clicks` needs a count of `views` beside it")
    return bool(yes_or_no(key, result.get(key)))


def _counts(result: dict[str, Any]) -> tuple[float, float]:
    given, seen = result.get("clicks"), result.get("views")
    clicks = 0 if is_blank(given) else amount_in(given, is_count=True)
    views = amount_in(seen, is_count=True)
    if clicks is None or views is None or clicks > views:
        found = f"{shown(given)} in {shown(seen)}"
        raise InvalidRequestError(f"`clicks` must be a count, and at most `views`, not {found}")
    return clicks, views


def _identity(result: dict[str, Any], keys: Collection[str]) -> str | None:
    values = [result.get(key) for key in ("id", "name", "lat", "lon", *keys)]
    return repr(values) if any(value is not None for value in values) else None
