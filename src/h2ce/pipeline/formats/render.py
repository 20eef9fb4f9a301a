"""Apply a format to a request."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import Origin, split_position
from h2ce.api.request import EncodedRequest
from h2ce.fields.position import position_cells, position_in
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.formats.schema import (
    DISTANCE_KEY,
    BooleanField,
    Format,
    ListField,
    NumberField,
    TextField,
)

_VALUE_TYPES = {
    TextField: str,
    ListField: list[str] | str,
    NumberField: float,
    BooleanField: bool | float | str,
}
_POSITION_KEYS = DISTANCE_KEY, "lat", "lon"
_decode_any = msgspec.json.Decoder(float_hook=float).decode  # An unread number may be too large.
_TEXTS = TextField, ListField


class RenderedCandidate(NamedTuple):
    text: str
    cuttable: list[tuple[int, int]]
    """The character spans that hold the caller's text. Labels and bucket words lie outside them."""
    numbers: list[tuple[float, float]]
    """For each channel (transformed value, 1), or (0, 0) where the number is missing."""
    given: Sequence[float | None] = ()
    """Each channel's value before its transform."""


class RenderedRequest(NamedTuple):
    query: str
    candidates: list[RenderedCandidate]
    numbers: Floats
    """[candidates, channels, 2]"""
    is_blank: bool
    """No candidate has any text or number."""


class Renderer:
    def __init__(self, format: Format) -> None:
        self._format = format
        # Triton has no tensor of width zero, so a format without numbers has one, always missing.
        self._no_numbers = [(0.0, 0.0)] * max(1, len(format.channels))
        types: dict[str, Any] = {field.key: _VALUE_TYPES[type(field)] for field in format.fields}
        if DISTANCE_KEY in types:
            types |= {"lat": float, "lon": float}
        self._keys, self._other_keys = list(types), format.keys - {*_POSITION_KEYS}
        record = msgspec.defstruct(
            "Candidate",
            [(f"field_{i}", kind | None, None) for i, kind in enumerate(types.values())],
            rename={f"field_{i}": key for i, key in enumerate(types)},
        )
        self._decoder = msgspec.json.Decoder(record | str, strict=False)

    def __call__(
        self, request: EncodedRequest, first: int = 0, may_be_blank: bool = False
    ) -> RenderedRequest:
        """A part of a request gives its `first` index, and may be blank if another part is not."""
        rules = self._format.query
        query, written = (
            split_position(request.query) if rules.strip_position else (request.query, None)
        )
        origin = Origin(request.position, written)
        candidates = []
        for index, encoded in enumerate(request.candidates, first):
            try:
                candidates.append(self._render(encoded, origin))
            except (InvalidRequestError, msgspec.DecodeError, UnicodeError) as error:
                cause = str(error).replace("Number out of range", "Number must be finite")
                raise InvalidRequestError(f"candidate {index}: {cause}") from None
            except RecursionError:
                raise InvalidRequestError(f"candidate {index}: JSON nests too deeply") from None
        has_text = any(candidate.cuttable for candidate in candidates)
        if not (has_text or may_be_blank):
            self._check_keys(request.candidates)
        numbers = np.array([candidate.numbers for candidate in candidates], np.float32)
        return RenderedRequest(
            rules.prefix + query[: rules.max_chars],
            candidates,
            numbers.reshape(len(candidates), len(self._no_numbers), 2),
            is_blank=not (has_text or numbers.any()),
        )

    def _check_keys(self, candidates: Sequence[bytes]) -> None:
        """Text that is all under other keys would be ranked as blanks, and look like a result."""
        try:
            objects = [json.loads(each) for each in candidates if each.lstrip().startswith(b"{")]
        except (ValueError, RecursionError):
            return  # The fault is under a key that no one reads.
        if any(key in self._keys for each in objects for key in each):
            return
        for key, value in (item for each in objects for item in each.items()):
            if key not in ("id", "label") and isinstance(value, str | dict):
                raise InvalidRequestError(
                    f"no candidate has a key that the '{self._format.name}' format reads "
                    f"({', '.join(self._keys)}); they have others, such as {key[:40]!r}"
                )

    def _render(self, encoded: bytes, origin: Origin) -> RenderedCandidate:
        candidate = self._decoder.decode(encoded)
        if isinstance(candidate, str):
            if self._format.string_field is None:
                return RenderedCandidate(candidate, [(0, len(candidate))], self._no_numbers)
            return self._render_fields({self._format.string_field: candidate})
        values = dict(zip(self._keys, msgspec.structs.astuple(candidate), strict=True))
        if DISTANCE_KEY in values:
            km, lat, lon = values[DISTANCE_KEY], values["lat"], values["lon"]
            if km is None and (lat is None or lon is None or not origin.is_given):
                cells = position_cells(_decode_any(encoded), self._other_keys)
                km, lat, lon = map(position_in(cells, origin.is_given).get, _POSITION_KEYS)
            values[DISTANCE_KEY] = origin.distance_km(km, lat, lon)
        return self._render_fields(values)

    def _render_fields(self, values: dict[str, Any]) -> RenderedCandidate:
        text, separator = "", ""
        cuttable, numbers, given = [], [], []
        for field in self._format.fields:
            value = values.get(field.key)
            if value is None and field.required:
                raise InvalidRequestError(
                    f"`{field.key}` is required by the '{self._format.name}' format"
                )
            if not isinstance(field, _TEXTS):
                value = None if value is None else field.checked(value)
                if field.has_channel:
                    numbers.append((0.0, 0.0) if value is None else (field.feature(value), 1.0))
                    given.append(value)
            own_words = None if value is None else field.text(value)
            words = field.missing if value is None or own_words == "" else own_words
            if words is None:
                continue
            text += separator + field.label
            if own_words and isinstance(field, _TEXTS):
                cuttable.append((len(text), len(text) + len(words)))
            text += words
            separator = self._format.separator
        return RenderedCandidate(text, cuttable, numbers or self._no_numbers, given)
