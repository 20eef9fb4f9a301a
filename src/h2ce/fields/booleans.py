"""Yes and no, as JSON, spreadsheets and databases write them."""

from h2ce.api.errors import InvalidRequestError

_MEANINGS = (
    dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
    | dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)
    | {"": None}
)


def yes_or_no(key: str, value: object) -> bool | None:
    """None for no value."""
    word = "" if value is None else str(value).strip().lower()
    if word not in _MEANINGS:
        raise InvalidRequestError(f"`{key}` must be true or false, not {str(value)[:40]!r}")
    return _MEANINGS[word]
