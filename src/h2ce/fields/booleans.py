"""Yes and no, as JSON, spreadsheets and databases write them."""

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.cells import is_blank

_MEANINGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0"], False
)


def yes_or_no(key: str, value: object) -> bool | None:
    """None for no value."""
    if is_blank(value):
        return None
    if (word := str(value).strip().lower()) not in _MEANINGS:
        raise InvalidRequestError(f"`{key}` must be true or false, not {str(value)[:40]!r}")
    return _MEANINGS[word]
