"""Apply a format to a request, one field at a time for all its candidates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import Origin, split_position
from h2ce.api.limits import MAX_BOOST
from h2ce.fields.columns import REQUEST_FIELDS
from h2ce.fields.nesting import flattened
from h2ce.pipeline.arrays import Bools, Doubles, Floats
from h2ce.pipeline.formats.schema import (
    DISTANCE_KEY,
    CandidateError,
    Format,
    ListField,
    TextField,
)
from h2ce.pipeline.request import EncodedRequest

_decode = msgspec.json.Decoder(dict[str, Any] | str).decode
_decode_any_number = msgspec.json.Decoder(dict[str, Any] | str, float_hook=float).decode
_TEXTS = TextField, ListField
_NOT_TEXT = "id", "boost", *REQUEST_FIELDS


class _Phrases(NamedTuple):
    """What one field adds to each candidate's text."""

    whole: list[str]
    """A separator, the field's label and its words; or nothing."""
    callers: Sequence[str | None]
    """The caller's own text, with which the phrase ends."""


class RenderedRequest(NamedTuple):
    query: str
    texts: list[str]
    numbers: Floats
    """[candidates, channels, 2]: the transformed value and 1, or 0 and 0 where it is missing"""
    given: Doubles
    """[candidates, channels]: each value before its transform, or NaN"""
    boosts: Floats
    is_cut: Bools
    """Whether a field's `max_items` or `max_chars` left something out."""
    is_blank: bool
    """The format reads text, and no candidate has any."""
    lacks_position: bool
    """A candidate has coordinates and no distance, because the user's position is unknown."""
    phrases: list[_Phrases]

    def cuttable(self, index: int) -> list[tuple[int, int]]:
        """Where a text has the caller's words. Labels and bucket words lie outside these spans."""
        spans, end = [], len(self.texts[index])
        for whole, callers in reversed(self.phrases):
            if callers and (words := callers[index]):
                spans.append((end - len(words), end))
            end -= len(whole[index])
        return spans[::-1]


class Renderer:
    def __init__(self, format: Format) -> None:
        self._format, self._read = format, format.reader(["boost"])
        self._text_keys = [field.key for field in format.fields if isinstance(field, _TEXTS)]
        self._required = [field.key for field in format.fields if field.required]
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
        try:
            places, boosts = self._places(request.candidates, origin)
            phrases, numbers, given, is_cut = self._columns(places)
        except CandidateError as error:
            raise CandidateError(first + error.index, error.fault) from None
        is_blank = bool(self._text_keys) and not any(any(each.callers) for each in phrases)
        if is_blank and not may_be_blank:
            self._check_keys(request.candidates)
        start = len(self._format.separator)
        texts = ["".join(row)[start:] for row in zip(*(p.whole for p in phrases), strict=True)]
        lacks_position = not origin.is_given and any(
            isinstance(place, dict) and place.get(DISTANCE_KEY, 0) is None for place in places
        )
        query = rules.prefix + query[: rules.max_chars]
        return RenderedRequest(
            query, texts, numbers, given, boosts, is_cut, is_blank, lacks_position, phrases
        )

    def _places(
        self, candidates: Sequence[bytes], origin: Origin
    ) -> tuple[list[dict[str, Any] | str], Floats]:
        places, boosts, knows_origin = [], np.zeros(len(candidates), np.float32), origin.is_given
        for index, encoded in enumerate(candidates):
            try:
                place, boosts[index] = self._place(record := _decoded(encoded), knows_origin)
                if isinstance(place, dict):
                    if self._has_distance and "lat" in place and DISTANCE_KEY not in place:
                        place[DISTANCE_KEY] = origin.distance_km(place["lat"], place["lon"])
                    if self._required:
                        self._check_required(place, record)
            except (InvalidRequestError, msgspec.DecodeError, UnicodeError) as error:
                raise CandidateError(index, error) from None
            except RecursionError:
                raise CandidateError(index, "JSON nests too deeply") from None
            places.append(place)
        return places, boosts

    def _columns(
        self, places: list[dict[str, Any] | str]
    ) -> tuple[list[_Phrases], Floats, Doubles, Bools]:
        format, count, channels = self._format, len(places), self._format.channels
        ready = {index: place for index, place in enumerate(places) if isinstance(place, str)}
        records = [{} if isinstance(place, str) else place for place in places]
        # Triton has no tensor of width zero, so a format without numbers has one, always missing.
        given, features = np.full((2, count, len(channels) or 1), math.nan)
        phrases, is_cut = [], np.zeros(count, bool)
        for field in format.fields:
            words, shortened, values = field.column([each.get(field.key) for each in records])
            if shortened:
                is_cut[shortened] = True
            if not isinstance(field, _TEXTS) and field.has_channel:
                channel = channels.index(field.key)
                given[:, channel], features[:, channel] = values, field.features(values)
            opening = format.separator + field.label
            missing = "" if field.missing is None else opening + field.missing
            whole = [opening + each if each else "" if each is None else missing for each in words]
            for index in ready:
                whole[index] = ""
            phrases.append(_Phrases(whole, words if isinstance(field, _TEXTS) else ()))
        if ready:
            texts = [ready.get(index) for index in range(count)]
            phrases.append(_Phrases([format.separator + t if t else "" for t in texts], texts))
        is_present = given == given
        numbers = np.stack([np.where(is_present, features, 0), is_present], -1, dtype=np.float32)
        return phrases, numbers, given, is_cut

    def _check_required(self, place: dict[str, Any], record: dict[str, Any] | str) -> None:
        for key in self._required:
            if place.get(key) is None and (isinstance(record, str) or record.get(key) is None):
                name = self._format.name
                raise InvalidRequestError(f"`{key}` is required by the '{name}' format")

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


def _decoded(encoded: bytes) -> dict[str, Any] | str:
    record: dict[str, Any] | str
    try:
        record = _decode(encoded)
    except msgspec.ValidationError:  # A number that is too large may be one that no one reads.
        record = _decode_any_number(encoded)
    return record
