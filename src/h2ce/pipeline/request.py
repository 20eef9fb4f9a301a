"""A request as callers write it, and as the tensors that the ensemble takes."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from h2ce.api.contract import Tensors
from h2ce.api.errors import InvalidRequestError
from h2ce.api.geo import LatLon, check_order, checked_point
from h2ce.api.limits import (
    MAX_CANDIDATES,
    MAX_REQUEST_BYTES,
    MAX_TEXT_BYTES,
    MAX_TIMEOUT_SECONDS,
    MAX_TOP_K,
)
from h2ce.fields.columns import POINT_FIELDS, column_of
from h2ce.fields.position import NamedPoint, point_of
from h2ce.pipeline.cascade import Cascade, Plan


class Position(msgspec.Struct, frozen=True):
    """Where the user is, in degrees."""

    lat: float
    lon: float


class Cut(msgspec.Struct, frozen=True):
    """How a request's long text is cut, where the caller wants a say."""

    max_tokens_per_candidate: int | None = None
    """Of the caller's own text. A format's labels and bucket words are not counted."""
    from_start: bool = False
    """Keep the end of what is too long, and not its start."""


Candidate = str | Mapping[str, Any]
PositionLike = Position | Mapping[str, Any] | Sequence[float] | str


class EncodedRequest(NamedTuple):
    """A request within the limits, its candidates still as JSON. Every path scores one of these."""

    query: str
    candidates: Sequence[bytes]
    position: tuple[float, float] | None
    top_k: int | None
    """None leaves stage 2 to the model."""
    half_matrix: bool
    exact: bool
    cut: Cut = Cut()
    model: str | None = None

    @classmethod
    def from_arguments(
        cls,
        query: str,
        candidates: Sequence[Candidate],
        position: PositionLike | None = None,
        top_k: int | None = None,
        half_matrix: bool = False,
        exact: bool = False,
        cut: Cut | None = None,
        model: str | None = None,
    ) -> Self:
        if not isinstance(model, str | None):
            raise InvalidRequestError(f"model must be a name, not {type(model).__name__}")
        if not isinstance(query, str):
            raise InvalidRequestError(f"query must be a string, not {type(query).__name__}")
        if not isinstance(candidates, Sequence) or isinstance(candidates, str | bytes):
            raise InvalidRequestError(f"candidates must be a list, not {type(candidates).__name__}")
        check_count(len(candidates))
        request = cls._checked(
            query.encode(errors="surrogatepass"),
            [_encode_candidate(index, candidate) for index, candidate in enumerate(candidates)],
            point := lat_lon(position),
            _whole_number("top_k", top_k),
            bool(half_matrix),
            bool(exact),
            cut or Cut(),
            model,
        )
        if point and not isinstance(point, NamedPoint):
            check_order(point, _points_of(candidates))
        return request

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        if missing := {"QUERY", "CANDIDATES"} - tensors.keys():  # Triton counts them, and no more.
            raise InvalidRequestError(f"the input {min(missing)} is missing")
        check_count(len(tensors["CANDIDATES"]))
        given = {name: array.item() for name, array in tensors.items() if array.shape == (1,)}
        return cls._checked(
            given["QUERY"],
            tensors["CANDIDATES"].tolist(),
            tuple(tensors["POSITION"].tolist()) if "POSITION" in tensors else None,
            given.get("TOP_K"),
            given.get("HALF_MATRIX", False),
            given.get("EXACT", False),
            Cut(given.get("MAX_TOKENS_PER_CANDIDATE"), given.get("CUT_FROM_START", False)),
            given.get("MODEL", b"").decode(errors="replace") or None,
        )

    def to_tensors(self) -> Tensors:
        # Object arrays, because NumPy's own bytes type drops trailing NULs.
        tensors = {
            "QUERY": np.array([self.query.encode()], object),
            "CANDIDATES": np.array(self.candidates, object),
        }
        if self.position is not None:
            tensors["POSITION"] = np.array(self.position, np.float64)
        if self.model is not None:
            tensors["MODEL"] = np.array([self.model.encode(errors="replace")], object)
        counts = {
            "TOP_K": self.top_k,
            "MAX_TOKENS_PER_CANDIDATE": self.cut.max_tokens_per_candidate,
        }
        tensors |= {name: np.array([n], np.int32) for name, n in counts.items() if n is not None}
        flags = {"HALF_MATRIX": self.half_matrix, "EXACT": self.exact}
        flags["CUT_FROM_START"] = self.cut.from_start
        return tensors | {name: np.array([True]) for name, is_set in flags.items() if is_set}

    def plan(self, cascade: Cascade | None) -> Plan:
        return Plan.of(cascade, self.top_k, self.half_matrix, self.exact)

    @classmethod
    def _checked(
        cls,
        query: bytes,
        candidates: Sequence[bytes],
        position: tuple[float, float] | None,
        top_k: int | None,
        half_matrix: bool,
        exact: bool,
        cut: Cut,
        model: str | None,
    ) -> Self:
        if (most := _whole_number("a token limit", cut.max_tokens_per_candidate)) is not None:
            if most < 1:
                raise InvalidRequestError(
                    f"a candidate's token limit must be 1 or more, not {most}"
                )
            cut = Cut(min(most, MAX_TEXT_BYTES), cut.from_start)
        if not 0 <= (top_k or 0) <= MAX_TOP_K:
            raise InvalidRequestError(f"top_k must be from 0 to {MAX_TOP_K}, not {top_k}")
        check_size("query", len(query), MAX_TEXT_BYTES)
        if (size := sum(map(len, candidates))) > MAX_TEXT_BYTES:
            for index, candidate in enumerate(candidates):
                check_size(f"candidate {index}", len(candidate), MAX_TEXT_BYTES)
        check_size("the candidate list", size, MAX_REQUEST_BYTES)
        try:
            point = position and checked_point(*position)
            return cls(query.decode(), candidates, point, top_k, half_matrix, exact, cut, model)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"position: {error}") from None
        except UnicodeDecodeError as error:
            raise InvalidRequestError(f"query is not valid UTF-8 at byte {error.start}") from None


def check_count(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise InvalidRequestError(f"{count:,} candidates are past the limit of {MAX_CANDIDATES:,}")


def check_top_n(top_n: int | None) -> None:
    if top_n is not None and (_whole_number("top_n", top_n) or 0) < 1:
        raise InvalidRequestError(f"top_n must be 1 or more, or None for all, not {top_n}")


def check_timeout(timeout: float | None) -> None:
    if not (timeout is None or (isinstance(timeout, Real) and 0 < timeout < MAX_TIMEOUT_SECONDS)):
        raise InvalidRequestError(f"timeout must be seconds above 0, or None, not {timeout!r}")


def _whole_number(name: str, value: int | None) -> int | None:
    try:
        return None if value is None else operator.index(value)
    except TypeError:
        raise InvalidRequestError(f"{name} must be a whole number, not {value!r}") from None


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidRequestError(f"{what} has {size:,} bytes, past the limit of {limit:,}")


def lat_lon(position: PositionLike | None) -> tuple[float, float] | None:
    try:
        match position:
            case None | {"lat": None, "lon": None}:
                return None
            case NamedPoint(lat, lon) | Position(lat, lon) | {"lat": lat, "lon": lon}:
                return NamedPoint(float(lat), float(lon))
            case [lat, lon]:
                return float(lat), float(lon)
            case np.ndarray():
                return lat_lon(position.tolist())
    except (TypeError, ValueError, OverflowError):
        pass
    with suppress(TypeError, ValueError):
        if found := point_of({"position": position}):
            return found
    raise InvalidRequestError("position must hold two numbers, `lat` and `lon`")


def _points_of(candidates: Sequence[Candidate]) -> Iterator[LatLon]:
    """Of those whose distance the user's position gives. Their faults are the server's to name."""
    for candidate in candidates:
        if isinstance(candidate, Mapping) and candidate.get("distance_km") is None:
            with suppress(TypeError, ValueError, RecursionError):
                if point := point_of({str(key): value for key, value in candidate.items()}):
                    yield point


def _as_builtin(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_CANDIDATE_TYPES, _PLAIN_TYPES = (dict, str, Mapping), {str, int, float, list}
_OUT_OF_RANGE = msgspec.Raw(b"1e999")
_encoder = msgspec.json.Encoder(enc_hook=_as_builtin)


def _encode_candidate(index: int, candidate: Candidate) -> bytes:
    if not isinstance(candidate, _CANDIDATE_TYPES):
        kind = type(candidate).__name__
        raise InvalidRequestError(f"candidate {index}: expected an object or a string, got {kind}")
    try:
        encoded = _encoder.encode(candidate)
        # Most have no value that `_faithful` would change, and this finds that out far sooner.
        if isinstance(candidate, str) or (
            b"null" not in encoded and _PLAIN_TYPES.issuperset(map(type, candidate.values()))
        ):
            return encoded
        return _encoder.encode({key: _faithful(key, value) for key, value in candidate.items()})
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"candidate {index}: {error}") from None


def _faithful(key: object, value: object) -> object:
    """Only the server knows which keys it reads, so a bad value must reach it as a bad value."""
    if isinstance(value, float | np.floating) and math.isinf(value):
        return _OUT_OF_RANGE  # It would be written as null, and pass for a missing number.
    if not isinstance(value, bytes):
        return value
    is_wkb = (column := column_of(str(key))) and column.field in POINT_FIELDS
    return value.hex() if is_wkb else [True]  # In base 64, bytes would pass for text.
