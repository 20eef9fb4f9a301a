"""Apply a format to a request."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import Origin, split_position
from h2ce.api.limits import MAX_BOOST
from h2ce.api.request import EncodedRequest
from h2ce.fields.columns import REQUEST_FIELDS
from h2ce.fields.nesting import flattened
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.formats.schema import DISTANCE_KEY, Format, ListField, TextField

_decode = msgspec.json.Decoder(dict[str, Any] | str).decode
_decode_any_number = msgspec.json.Decoder(dict[str, Any] | str, float_hook=float).decode
_TEXTS = TextField, ListField
_NOT_TEXT = "id", "boost", *REQUEST_FIELDS
_MISSING = 0.0, 0.0


class RenderedCandidate(NamedTuple):
    text: str
    cuttable: list[tuple[int, int]]
    """The character spans that hold the caller's text. Labels and bucket words lie outside them."""
    numbers: list[tuple[float, float]]
    """For each channel (transformed value, 1), or (0, 0) where the number is missing."""
    given: Sequence[float | None] = ()
    """Each channel's value before its transform."""
    is_cut: bool = False
    """Whether a field's `max_items` or `max_chars` left something out."""


class RenderedRequest(NamedTuple):
    query: str
    candidates: list[RenderedCandidate]
    numbers: Floats
    """[candidates, channels, 2]"""
    boosts: Floats
    is_blank: bool
    """The format reads text, and no candidate has any."""
    lacks_position: bool
    """A candidate has coordinates and no distance, because the user's position is unknown."""


class Renderer:
    def __init__(self, format: Format) -> None:
        self._format, self._read = format, format.reader(["boost"])
        # Triton has no tensor of width zero, so a format without numbers has one, always missing.
        self._no_numbers = [_MISSING] * max(1, len(format.channels))
        # Looked up once, since they are needed for every field of every candidate.
        self._fields: list[tuple[Any, str, str, str | None, bool, bool, bool]] = [
            (f, f.key, f.label, f.missing, f.required, isinstance(f, _TEXTS), f.has_channel)
            for f in format.fields
        ]
        self._text_keys = [field.key for field in format.fields if isinstance(field, _TEXTS)]
        self._has_distance = DISTANCE_KEY in format.keys
        self._takes_boosts = "boost" not in format.keys  # Or else it is the format's own field.

    def __call__(
        self, request: EncodedRequest, first: int = 0, may_be_blank: bool = False
    ) -> RenderedRequest:
        """A part of a request gives its `first` index, and may be blank if another part is not."""
        rules = self._format.query
        query, written = (
            split_position(request.query) if rules.strip_position else (request.query, None)
        )
        origin = Origin(request.position, written)
        knows_origin, lacks_position, candidates = origin.is_given, False, []
        boosts = np.zeros(len(request.candidates), np.float32)
        for index, encoded in enumerate(request.candidates, first):
            try:
                record = _decoded(encoded)
                place, boosts[index - first] = self._place(record, knows_origin)
                if isinstance(place, str):
                    candidates.append(RenderedCandidate(place, [(0, len(place))], self._no_numbers))
                    continue
                if self._has_distance and "lat" in place and DISTANCE_KEY not in place:
                    place[DISTANCE_KEY] = origin.distance_km(place["lat"], place["lon"])
                    lacks_position = not knows_origin
                candidates.append(self._render(place, record))
            except (InvalidRequestError, msgspec.DecodeError, UnicodeError) as error:
                raise InvalidRequestError(f"candidate {index}: {error}") from None
            except RecursionError:
                raise InvalidRequestError(f"candidate {index}: JSON nests too deeply") from None
        is_blank = bool(self._text_keys) and not any(each.cuttable for each in candidates)
        if is_blank and not may_be_blank:
            self._check_keys(request.candidates)
        pairs = chain.from_iterable(candidate.numbers for candidate in candidates)
        numbers = np.fromiter(chain.from_iterable(pairs), np.float32)
        return RenderedRequest(
            rules.prefix + query[: rules.max_chars],
            candidates,
            numbers.reshape(len(candidates), len(self._no_numbers), 2),
            boosts,
            is_blank,
            lacks_position,
        )

    def _place(
        self, record: dict[str, Any] | str, knows_origin: bool
    ) -> tuple[dict[str, Any] | str, float]:
        """With its boost. Text in place of fields is already rendered."""
        field = self._format.string_field
        if isinstance(record, str):
            return record if field is None else {field: record}, 0
        place = self._read(record, knows_origin)
        boost = place.pop("boost", 0) if self._takes_boosts else 0
        if abs(boost) > MAX_BOOST:
            raise InvalidRequestError(f"`boost` is from -{MAX_BOOST} to {MAX_BOOST}, not {boost:g}")
        if field is None and isinstance(text := record.get("text"), str):
            return text if "text" not in place and [*place.values()] == [text] else place, boost
        return place, boost

    def _check_keys(self, candidates: Sequence[bytes]) -> None:
        """Text that is all under other keys would be ranked as blanks, and look like a result."""
        records = [flattened(each) for each in map(_decoded, candidates) if isinstance(each, dict)]
        if any(key in record for record in records for key in self._text_keys):
            return
        for key, value in (item for record in records for item in record.items()):
            if isinstance(value, str) and not (key in _NOT_TEXT or self._read.column(key)):
                raise InvalidRequestError(
                    f"no candidate has a key that the '{self._format.name}' format reads as text "
                    f"({', '.join(self._text_keys)}); they have others, such as {key[:40]!r}"
                )

    def _render(self, place: dict[str, Any], record: dict[str, Any] | str) -> RenderedCandidate:
        text, separator, is_cut = "", "", False
        cuttable, numbers, given = [], [], []
        for field, key, label, missing, is_required, is_text, has_channel in self._fields:
            own_words = None
            if (value := place.get(key)) is None:
                if is_required and (isinstance(record, str) or record.get(key) is None):
                    name = self._format.name
                    raise InvalidRequestError(f"`{key}` is required by the '{name}' format")
            elif is_text:
                own_words, is_shortened = field.text(value)
                is_cut |= is_shortened
            elif (value := field.checked(value)) is not None:
                own_words = field.text(value)
            if has_channel:
                numbers.append(_MISSING if value is None else (field.feature(value), 1.0))
                given.append(value)
            words = missing if value is None or own_words == "" else own_words
            if words is None:
                continue
            text += separator + label
            if is_text and own_words:
                cuttable.append((len(text), len(text) + len(words)))
            text += words
            separator = self._format.separator
        return RenderedCandidate(text, cuttable, numbers or self._no_numbers, given, is_cut)


def _decoded(encoded: bytes) -> dict[str, Any] | str:
    record: dict[str, Any] | str
    try:
        record = _decode(encoded)
    except msgspec.ValidationError:  # A number that is too large may be one that no one reads.
        record = _decode_any_number(encoded)
    return record
