"""What a search engine sends as a document, as a candidate."""

from collections.abc import Sequence
from typing import Any

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.api.request import Candidate
from h2ce.pipeline.formats.schema import DISTANCE_KEY, Format

Document = str | dict[str, Any]

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def as_candidates(
    documents: Sequence[Document], format: Format, rank_fields: Sequence[str] | None = None
) -> list[Candidate]:
    keys = {field.key for field in format.fields}
    keys |= {"lat", "lon"} if DISTANCE_KEY in keys else set()
    candidates = []
    for index, document in enumerate(documents):
        try:
            candidates.append(_candidate(document, format, keys, rank_fields))
        except (msgspec.DecodeError, RecursionError) as error:
            # As a name, a place that was cut short would be ranked without its numbers.
            raise InvalidRequestError(f"candidate {index} starts as JSON, but: {error}") from None
    return candidates


def as_text(document: Document) -> str:
    text = document if isinstance(document, str) else document.get("text")
    return text if isinstance(text, str) else msgspec.json.encode(document).decode()


def _candidate(
    document: Document, format: Format, keys: set[str], rank_fields: Sequence[str] | None
) -> Candidate:
    """`keys` are those that the format reads."""
    if isinstance(document, str):
        is_place = keys != {"text"} and _opens_an_object(document)
        return _decode_object(document) if is_place else document
    if rank_fields and not (keys - {"text"}) & document.keys():
        return "\n".join(str(document[key]) for key in rank_fields if document.get(key) is not None)
    if "text" in keys or not isinstance(text := document.get("text"), str):
        return document
    # Cohere and Jina wrap a string as {"text": ...}, perhaps with other fields beside it.
    if not keys & document.keys():
        return _candidate(text, format, keys, None)
    main_field = format.string_field or format.fields[0].key
    return (_decode_object(text) if _opens_an_object(text) else {main_field: text}) | {
        key: value for key, value in document.items() if value is not None
    }


def _opens_an_object(text: str) -> bool:
    start = text.lstrip()
    return start.startswith("{") and start[1:].lstrip().startswith('"')
