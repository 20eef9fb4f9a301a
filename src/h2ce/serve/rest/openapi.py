"""The OpenAPI document, made from the same types that read and write the bodies."""

from collections.abc import Sequence
from typing import Any

import msgspec

from h2ce.serve.rest.dialects import ANSWER_OF, Body

_TYPES = [*ANSWER_OF, *ANSWER_OF.values()]
_SCHEMAS, _COMPONENTS = msgspec.json.schema_components(
    _TYPES, ref_template="#/components/schemas/{name}"
)
_SCHEMA_OF = dict(zip(_TYPES, _SCHEMAS, strict=True))
_ERRORS = {
    "400": "Malformed, or past a limit",
    "401": "The key is missing or wrong",
    "404": "There are several models, and none of that name",
    "413": "The body is too large",
    "429": "Overloaded; try again shortly",
    "503": "No server is available",
    "504": "No answer in time",
}


def describe_operation(dialects: Sequence[type[Body]], needs_key: bool) -> dict[str, Any]:
    def content(types: Sequence[Any]) -> dict[str, Any]:
        return {"application/json": {"schema": {"anyOf": [_SCHEMA_OF[each] for each in types]}}}

    answers = content([ANSWER_OF[dialect] for dialect in dialects])
    return {
        "requestBody": {"required": True, "content": content(dialects)},
        "responses": {"200": {"description": "Best first", "content": answers}}
        | {status: {"description": meaning} for status, meaning in _ERRORS.items()},
        "security": [{"bearer": []}] if needs_key else [],
    }


def with_components(document: dict[str, Any]) -> dict[str, Any]:
    schemes = {"bearer": {"type": "http", "scheme": "bearer"}}
    return document | {"components": {"schemas": _COMPONENTS, "securitySchemes": schemes}}
