"""What a search engine sends as a document, as a candidate."""

from collections.abc import Sequence
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.limits import MAX_RANK_FIELDS, MAX_REQUEST_BYTES, MAX_TEXT_BYTES
from h2ce.api.request import Candidate, check_count, check_size
from h2ce.pipeline.formats.schema import DISTANCE_KEY, Format

Document = str | dict[str, Any]

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def as_candidates(
    documents: Sequence[Document], format: Format, rank_fields: Sequence[str] | None = None
) -> list[Candidate]:
    """The limits are applied as it goes, since `rank_fields` can make much text of a small body."""
    check_count(len(documents))
    if len(rank_fields or ()) > MAX_RANK_FIELDS:
        raise InvalidRequestError(f"`rank_fields` is past the limit of {MAX_RANK_FIELDS} names")
    keys = {field.key for field in format.fields}
    keys |= {"lat", "lon"} if DISTANCE_KEY in keys else set()
    candidates: list[Candidate] = []
    joined_size = 0
    for index, document in enumerate(documents):
        if rank_fields and isinstance(document, dict) and not (keys - {"text"}) & document.keys():
            candidates.append(joined := _joined(document, rank_fields, f"candidate {index}"))
            joined_size += len(joined)
            check_size("the candidate list", joined_size, MAX_REQUEST_BYTES)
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


def _candidate(document: Document, format: Format, keys: set[str]) -> Candidate:
    """`keys` are those that the format reads."""
    if isinstance(document, str):
        is_place = keys != {"text"} and _opens_an_object(document)
        return _decode_object(document) if is_place else document
    if "text" in keys or not isinstance(text := document.get("text"), str):
        return document
    # Cohere and Jina wrap a string as {"text": ...}, perhaps with other fields beside it.
    if not keys & document.keys():
        return _candidate(text, format, keys)
    main_field = format.string_field or format.fields[0].key
    return (_decode_object(text) if _opens_an_object(text) else {main_field: text}) | {
        key: value for key, value in document.items() if value is not None
    }


def _opens_an_object(text: str) -> bool:
    start = text.lstrip()
    return start.startswith("{") and start[1:].lstrip().startswith('"')
