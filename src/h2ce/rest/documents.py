"""What a search engine sends as a document, as a candidate."""

from collections.abc import Sequence
from typing import Any

import msgspec

from h2ce.errors import InvalidRequestError
from h2ce.formats.schema import Format
from h2ce.request import Candidate

Document = str | dict[str, Any]

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def as_candidates(
    documents: Sequence[Document], format: Format, rank_fields: Sequence[str] | None = None
) -> list[Candidate]:
    """A string that holds a JSON object stands for it, unless the model reads text alone."""
    reads_fields = [field.key for field in format.fields] != ["text"]
    candidates: list[Candidate] = []
    for index, document in enumerate(documents):
        if isinstance(document, dict):
            document = _unwrapped(document, format, reads_fields, rank_fields)
        if reads_fields and isinstance(document, str) and _opens_an_object(document):
            try:
                document = _decode_object(document)
            except (msgspec.DecodeError, RecursionError) as error:
                # As a name, a place that was cut short would be ranked without its numbers.
                raise InvalidRequestError(
                    f"candidate {index} starts as JSON, but: {error}"
                ) from None
        candidates.append(document)
    return candidates


def as_text(document: Document) -> str:
    text = document if isinstance(document, str) else document.get("text")
    return text if isinstance(text, str) else msgspec.json.encode(document).decode()


def _unwrapped(
    document: dict[str, Any], format: Format, reads_fields: bool, rank_fields: Sequence[str] | None
) -> Document:
    """Cohere and Jina wrap a string as {"text": ...}, or name the fields that make it up."""
    if rank_fields and not reads_fields:
        return "\n".join(str(document[key]) for key in rank_fields if document.get(key) is not None)
    has_own_fields = any(field.key in document for field in format.fields)
    return document if has_own_fields or "text" not in document else as_text(document)


def _opens_an_object(text: str) -> bool:
    start = text.lstrip()
    return start.startswith("{") and start[1:].lstrip().startswith('"')
