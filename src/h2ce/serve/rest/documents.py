"""What a search engine or a framework sends as a document, as a candidate.

Most can send only text, so a place comes written out: as JSON, as the YAML that LangChain makes of
a dictionary, or as the lines of metadata that LlamaIndex puts before a node's text.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import yaml

from h2ce.api.errors import InvalidRequestError
from h2ce.api.limits import MAX_RANK_FIELDS, MAX_REQUEST_BYTES, MAX_TEXT_BYTES
from h2ce.fields.place import PlaceReader
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.request import Candidate, check_count, check_size

Document = str | dict[str, Any]

_decode = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode
_OPENS_AN_OBJECT = re.compile(r"\s*\{\s*[\"']")
_KEY_AND_VALUE = re.compile(r"(\S.{0,99}?):(?: (.*)|$)", re.MULTILINE)
_LITERAL = re.compile(r"\[.*\]|\{.*\}")
_MOST_EVENTS, _LONGEST_YAML = 400, 16 * 1024


def decode_object(text: bytes | bytearray | str) -> dict[str, Any]:
    """A number out of range becomes infinite, and is refused where its field is known."""
    return _decode(text if isinstance(text, str) else text.removeprefix(b"\xef\xbb\xbf"))


def as_candidates(
    documents: Sequence[Document], format: Format, rank_fields: Sequence[str] | None = None
) -> list[Candidate]:
    """The limits are applied as it goes, since `rank_fields` can make much text of a small body."""
    check_count(len(documents))
    if len(rank_fields or ()) > MAX_RANK_FIELDS:
        raise InvalidRequestError(f"`rank_fields` is past the limit of {MAX_RANK_FIELDS} names")
    objects = [each for each in documents if isinstance(each, dict)]
    if rank_fields and objects and not any(each.keys() & rank_fields for each in objects):
        raise InvalidRequestError("no document has any of the `rank_fields`")
    reader, keys = format.reader(["boost"]), format.keys
    main_field = format.string_field or "text"
    candidates: list[Candidate] = []
    joined_size = 0
    for index, document in enumerate(documents):
        is_named = format.main_field != "text" and format.main_field in document
        if rank_fields and isinstance(document, dict) and not is_named:
            joined = _joined(document, rank_fields, f"candidate {index}")
            joined_size += len(joined)
            check_size("the candidate list", joined_size, MAX_REQUEST_BYTES)
            kept = {k: v for k, v in document.items() if keys != {"text"} or k == "boost"}
            candidates.append(kept | {main_field: joined})
            continue
        try:
            candidates.append(document if keys == {"text"} else _unpacked(document, format, reader))
        except (
            msgspec.DecodeError,
            yaml.YAMLError,
            ValueError,
            OverflowError,
            RecursionError,
        ) as error:
            # As a name, a place that was cut short would be ranked without its numbers.
            raise InvalidRequestError(
                f"candidate {index} starts as a place's fields, but: {str(error)[:200]}; send each "
                "place as one JSON object, as `json.dumps(place)` writes it"
            ) from None
    return candidates


def as_text(document: Document) -> str:
    text = document if isinstance(document, str) else document.get("text")
    return text if isinstance(text, str) else msgspec.json.encode(document).decode()


def _joined(document: dict[str, Any], names: Sequence[str], what: str) -> str:
    texts = {name: str(document[name]) for name in {*names} if document.get(name) is not None}
    lines = [texts[name] for name in names if name in texts]
    check_size(what, sum(map(len, lines)), MAX_TEXT_BYTES)
    return "\n".join(lines)


def _unpacked(document: Document, format: Format, reader: PlaceReader) -> Document:
    """Cohere and Jina wrap a string as {"text": ...}, perhaps with other fields beside it."""
    if isinstance(document, str):
        return _written_place(document, format, reader) or document
    text = document.get("text")
    inner = _written_place(text, format, reader) if isinstance(text, str) else None
    if not inner or "text" in format.keys:
        return document
    return inner | {k: value for k, value in document.items() if value is not None and k != "text"}


def _written_place(text: str, format: Format, reader: PlaceReader) -> dict[str, Any] | None:
    """None for any other text, such as a name, or a place that is already rendered."""
    if _OPENS_AN_OBJECT.match(text):
        return decode_object(text)
    is_rendered = text.startswith(format.fields[0].label or "\0") and not format.string_field
    if "\n" not in text or is_rendered or not _KEY_AND_VALUE.match(text):
        return None
    head, gap, body = text.partition("\n\n")
    lines = [
        _KEY_AND_VALUE.fullmatch(line.lstrip(" -")) for line in head.split("\n")[:_MOST_EVENTS]
    ]
    known = sum(bool(line and reader.column(line[1])) for line in lines)
    is_json = _OPENS_AN_OBJECT.match(body)
    if known and not is_json and text.endswith("\n") and (not gap or body.startswith(" ")):
        return _from_yaml(text)
    if not is_json and not (known and all(lines) and "\n " not in head):
        if known > 1:
            raise ValueError("a line before the first blank one is not `key: value`")
        return None
    pairs = (line.groups() for line in lines if line)
    metadata: dict[str, Any] = {key: None if value == "None" else value for key, value in pairs}
    literals = (
        f"{key}: {each}" for key, each in metadata.items() if _LITERAL.fullmatch(each or "")
    )
    metadata |= _from_yaml("\n".join(literals))  # Python's lists and dictionaries are YAML too.
    return metadata | (decode_object(body) if is_json else {"text": body})


def _from_yaml(text: str) -> dict[str, Any]:
    """Only small and plain YAML: libyaml recurses without bound, and aliases can multiply."""
    for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
        if count > _MOST_EVENTS or len(text) > _LONGEST_YAML:
            raise ValueError("it is too long to be read as YAML")
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
            raise ValueError("its YAML has an alias or a tag")
    found = yaml.load(text, yaml.CSafeLoader)
    return found if isinstance(found, dict) else {}
