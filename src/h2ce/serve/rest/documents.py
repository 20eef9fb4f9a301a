"""What a search engine sends as a document, as a candidate."""

from collections.abc import Sequence
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.limits import MAX_RANK_FIELDS, MAX_REQUEST_BYTES, MAX_TEXT_BYTES
from h2ce.api.request import Candidate, check_count, check_size
from h2ce.fields.position import position_cells
from h2ce.pipeline.formats.schema import DISTANCE_KEY, Format

Document = str | dict[str, Any]

decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode
"""A number out of range becomes infinite, and is refused where its field is known."""


def as_candidates(
    documents: Sequence[Document], format: Format, rank_fields: Sequence[str] | None = None
) -> list[Candidate]:
    """The limits are applied as it goes, since `rank_fields` can make much text of a small body."""
    check_count(len(documents))
    if len(rank_fields or ()) > MAX_RANK_FIELDS:
        raise InvalidRequestError(f"`rank_fields` is past the limit of {MAX_RANK_FIELDS} names")
    keys = format.keys
    main_field = _main_field(format)
    objects = [each for each in documents if isinstance(each, dict)]
    if rank_fields and objects and not any(each.keys() & rank_fields for each in objects):
        raise InvalidRequestError("no document has any of the `rank_fields`")
    candidates: list[Candidate] = []
    joined_size = 0
    for index, document in enumerate(documents):
        if (
            rank_fields
            and isinstance(document, dict)
            and (main_field == "text" or main_field not in document)
        ):
            joined = _joined(document, rank_fields, f"candidate {index}")
            joined_size += len(joined)
            check_size("the candidate list", joined_size, MAX_REQUEST_BYTES)
            has_more = _has_fields(document, keys - {"text"})
            candidates.append(document | {main_field: joined} if has_more else joined)
            continue
        try:
            candidates.append(_candidate(document, format, keys))
        except (msgspec.DecodeError, RecursionError) as error:
            # As a name, a place that was cut short would be ranked without its numbers.
            raise InvalidRequestError(f"candidate {index} starts as JSON, but: {error}") from None
    return candidates


def as_text(document: Document) -> str:
    text = document if isinstance(document, str) else document.get("text")
    return text if isinstance(text, str) else msgspec.json.encode(document).decode()


def _joined(document: dict[str, Any], names: Sequence[str], what: str) -> str:
    texts = {name: str(document[name]) for name in {*names} if document.get(name) is not None}
    lines = [texts[name] for name in names if name in texts]
    check_size(what, sum(map(len, lines)), MAX_TEXT_BYTES)
    return "\n".join(lines)


def _candidate(document: Document, format: Format, keys: frozenset[str]) -> Candidate:
    """`keys` are those that the format reads."""
    if isinstance(document, str):
        is_place = keys != {"text"} and _opens_an_object(document)
        return decode_object(document) if is_place else document
    if "text" in keys or not isinstance(text := document.get("text"), str):
        return document
    # Cohere and Jina wrap a string as {"text": ...}, perhaps with other fields beside it.
    if not _has_fields(document, keys):
        return _candidate(text, format, keys)
    return (decode_object(text) if _opens_an_object(text) else {_main_field(format): text}) | {
        key: value for key, value in document.items() if value is not None
    }


def _main_field(format: Format) -> str:
    return format.string_field or format.fields[0].key


def _has_fields(document: dict[str, Any], keys: frozenset[str]) -> bool:
    """Whether its text alone would lose something that the format reads."""
    return bool(keys & document.keys() or (DISTANCE_KEY in keys and position_cells(document)))


def _opens_an_object(text: str) -> bool:
    start = text.lstrip()
    return start.startswith("{") and start[1:].lstrip().startswith('"')
