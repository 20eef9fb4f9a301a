"""What a format file may say. docs/formats.md describes every key."""

import math
from collections.abc import Collection, Sequence, Sized
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from h2ce.api.errors import InvalidRequestError, ModelError
from h2ce.api.limits import FEATURE_BOUND
from h2ce.fields.place import PLACE_KINDS, PlaceReader
from h2ce.pipeline.arrays import Bools, Doubles
from h2ce.storage.versioned import read_versioned

FORMAT_VERSION = 2
_SINCE_VERSION_2 = "other_names", "attributes"
DISTANCE_KEY = "distance_km"
_FILES = {path.stem: path for path in Path(__file__).with_name("builtin").glob("*.toml")}
_POISS_WITH_NUMBERS = "poiss+numbers"
BUILT_IN = sorted([*_FILES, _POISS_WITH_NUMBERS])

Count = Annotated[int, msgspec.Meta(gt=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Column(NamedTuple):
    """One field of all the candidates."""

    words: Sequence[str | None]
    """Empty where the value is missing, and None where the field has no words for its value."""
    shortened: list[int]
    """The candidates whose values are longer than the field allows."""
    numbers: Doubles = np.empty(0)
    """NaN where the value is missing."""


class CandidateError(InvalidRequestError):
    def __init__(self, index: int, fault: object) -> None:
        super().__init__(f"candidate {index}: {fault}")
        self.index, self.fault = index, fault


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt key is an error, since ignoring it would change scores in silence."""

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            if isinstance(value := getattr(self, key), float) and not math.isfinite(value):
                raise ValueError(f"`{key}` must be finite")


class Query(_Table, frozen=True):
    prefix: str = ""
    max_chars: Count | None = None
    max_tokens: Count = 64
    strip_position: bool = False


class Bucket(_Table, frozen=True):
    words: str
    under: float | None = None


class Transform(_Table, frozen=True):
    """(function(value / unit) - center) / scale"""

    function: Literal["identity", "log1p"]
    unit: Positive = 1.0
    center: float = 0.0
    scale: Positive = 1.0


class _Field(_Table, frozen=True, tag_field="kind"):
    key: str
    label: str = ""
    missing: str | None = None
    required: bool = False

    @property
    def wordings(self) -> list[str]:
        """Whatever it may write that is not the caller's own text."""
        return []

    @property
    def has_channel(self) -> bool:
        return False


class TextField(_Field, frozen=True, tag="text"):
    max_chars: Count | None = None

    def column(self, values: list[str | None]) -> Column:
        most, texts = self.max_chars, [value or "" for value in values]
        return Column([text[:most] for text in texts], _longer_than(most, texts))


class ListField(_Field, frozen=True, tag="list"):
    max_items: Count | None = None
    join: str = ", "
    underscores_as_spaces: bool = False

    def column(self, values: list[list[str] | str | None]) -> Column:
        """A string is taken as joined already."""
        lists = [[value] if isinstance(value, str) else value or [] for value in values]
        texts = [self.join.join(items[: self.max_items]) for items in lists]
        if self.underscores_as_spaces:
            texts = [text.replace("_", " ") for text in texts]
        return Column(texts, _longer_than(self.max_items, lists))


def _longer_than(most: int | None, values: Sequence[Sized]) -> list[int]:
    return [index for index, value in enumerate(values) if len(value) > most] if most else []


class NumberField(_Field, frozen=True, tag="number"):
    buckets: tuple[Bucket, ...] = ()
    transform: Transform | None = None
    min: float | None = None
    max: float | None = None
    missing_up_to: float | None = None
    halve_above: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        bounds = [bucket.under for bucket in self.buckets[:-1] if bucket.under is not None]
        if any((each.under is None) != (each is self.buckets[-1]) for each in self.buckets):
            raise ValueError("every bucket but the last needs `under`, and the last has none")
        if any(lower >= upper for lower, upper in pairwise(bounds)):
            raise ValueError("bucket bounds must rise")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        if not (self.buckets or self.label or self.transform):
            raise ValueError("a number needs `buckets`, a `label` or a `transform` to be read")

    @property
    def wordings(self) -> list[str]:
        return [bucket.words for bucket in self.buckets]

    @property
    def has_channel(self) -> bool:
        return self.transform is not None

    def column(self, values: list[float | None]) -> Column:
        """The bucket's words; without buckets the digits if there is a label, or else nothing."""
        numbers = self._checked(np.array(values, float))
        if self.buckets:
            # NaN sorts last, and so gets the words of a missing value.
            bounds, wordings = [*(b.under for b in self.buckets[:-1]), np.inf], [*self.wordings, ""]
            places = np.searchsorted(np.array(bounds), numbers, "right").tolist()
            return Column([wordings[place] for place in places], [], numbers)
        digits = "{:.15g}".format if self.label else lambda _: None
        words = ["" if math.isnan(each) else digits(round(each, 3)) for each in numbers.tolist()]
        return Column(words, [], numbers)

    def features(self, numbers: Doubles) -> Doubles:
        if (transform := self.transform) is None:
            return numbers
        with np.errstate(over="ignore"):
            scaled = numbers / transform.unit
            if transform.function == "log1p":
                scaled = np.copysign(np.log1p(np.abs(scaled)), scaled)
            scaled = (scaled - transform.center) / transform.scale
        return scaled.clip(-FEATURE_BOUND, FEATURE_BOUND)

    def _checked(self, numbers: Doubles) -> Doubles:
        """As the model should take them, with NaN for each that stands for a missing one."""

        def refuse(is_wrong: Bools, rule: str) -> None:
            for index in is_wrong.nonzero()[0].tolist():
                raise CandidateError(index, f"`{self.key}` must be {rule}, not {numbers[index]:g}")

        if self.missing_up_to is not None:
            numbers[numbers <= self.missing_up_to] = np.nan
        if self.halve_above is not None:
            numbers[numbers > self.halve_above] /= 2
        if self.min is not None:
            refuse(numbers < self.min, f"at least {self.min:g}")
        if self.max is not None:
            refuse(numbers > self.max, f"at most {self.max:g}")
        return numbers


class BooleanField(_Field, frozen=True, tag="boolean"):
    yes: str | None = None
    no: str | None = None

    @property
    def wordings(self) -> list[str]:
        return [self.yes or "", self.no or ""]

    @property
    def has_channel(self) -> bool:
        return True

    def column(self, values: list[bool | None]) -> Column:
        wordings = {True: self.yes, False: self.no, None: ""}
        return Column([wordings[value] for value in values], [], np.array(values, float))

    def features(self, numbers: Doubles) -> Doubles:
        return 2 * numbers - 1


Field = TextField | ListField | NumberField | BooleanField


class Format(_Table, frozen=True):
    version: int
    name: str
    fields: Annotated[tuple[Field, ...], msgspec.Meta(min_length=1)]
    query: Query = Query()
    separator: str = "; "
    string_field: str | None = None
    max_tokens: Count | None = None
    cut: Literal["longest_field", "longest_first"] = "longest_field"

    def __post_init__(self) -> None:
        keys = [field.key for field in self.fields]
        if repeated := {key for key in keys if keys.count(key) > 1}:
            raise ValueError(f"field `{repeated.pop()}` is declared twice")
        if "label" in keys:
            raise ValueError("`label` is the training target, so it cannot be a field")
        if "distance" in keys:
            raise ValueError(f"`distance` lacks a unit, so call it `{DISTANCE_KEY}` or the like")
        numbers = {field.key for field in self.fields if isinstance(field, NumberField)}
        if DISTANCE_KEY in keys and {DISTANCE_KEY, "lat", "lon"} & {*keys} - numbers:
            raise ValueError(f"`{DISTANCE_KEY}`, and `lat` and `lon` beside it, must be numbers")
        texts = [field.key for field in self.fields if isinstance(field, TextField)]
        if self.string_field not in (None, *texts):
            raise ValueError(f"`string_field` must name a text field, not `{self.string_field}`")

    @property
    def channels(self) -> tuple[str, ...]:
        """The keys of the fields that have an MLP of their own."""
        return tuple(field.key for field in self.fields if field.has_channel)

    @property
    def keys(self) -> frozenset[str]:
        """All that it reads of a candidate."""
        keys = frozenset(field.key for field in self.fields)
        return keys | {"lat", "lon"} if DISTANCE_KEY in keys else keys

    @property
    def main_field(self) -> str:
        return self.string_field or self.fields[0].key

    def reader(self, more_fields: Collection[str] = ()) -> PlaceReader:
        """A field has a place's other spellings and placeholders only if it is a place's field."""
        own = {field.key: _kind(field) for field in self.fields if not self._is_of_a_place(field)}
        is_text = any(isinstance(f, TextField) and f.key == self.main_field for f in self.fields)
        return PlaceReader({*self.keys, *more_fields}, own, self.main_field if is_text else None)

    def _is_of_a_place(self, field: Field) -> bool:
        if field.key in ("lat", "lon"):
            return DISTANCE_KEY in self.keys
        is_signed = isinstance(field, NumberField) and (field.min or 0) < 0
        is_too_new = self.version < 2 and field.key in _SINCE_VERSION_2
        is_own = is_too_new or (is_signed and field.key != DISTANCE_KEY)
        return PLACE_KINDS.get(field.key) == _kind(field) and not is_own

    def as_of(self, version: int) -> "Format":
        """As a release of that format version had it, if it is `h2ce` or extends it."""
        if version >= self.version:
            return self
        fields = tuple(field for field in self.fields if field.key not in _SINCE_VERSION_2)
        return replace(self, version=version, fields=fields)

    def names(self, stored: "Format") -> bool:
        """Whether it is the format that a model was stored with, or a later version of that."""
        return self.as_of(stored.version) == stored

    def conflict_with(self, wider: "Format") -> str | None:
        """Why a model of this format cannot go on to the other, which may only add to it."""
        for setting in ("query", "separator", "string_field", "cut"):
            if getattr(self, setting) != getattr(wider, setting):
                return f"it changes `{setting}`"
        theirs, ours = {field.key: field for field in wider.fields}, self.as_of(wider.version)
        for own in ours.fields:
            if (other := theirs.get(own.key)) is None:
                return f"it lacks the field `{own.key}`"
            if isinstance(other, NumberField) and not own.has_channel and own != other:
                other = msgspec.structs.replace(other, transform=None)
            if other != own:
                return f"it changes the field `{own.key}`"
        keys = [field.key for field in ours.fields]
        return None if keys == [k for k in theirs if k in keys] else "it reorders the fields"


def _kind(field: Field) -> str:
    return str(field.__struct_config__.tag)


def load_format(name: str | Path) -> Format:
    """A built-in format by its name, or a user's by the path of its TOML file."""
    if name == _POISS_WITH_NUMBERS:
        return _with_channels(load_format("poiss"), load_format("h2ce"), _POISS_WITH_NUMBERS)
    path = _FILES.get(str(name), Path(name))
    if not path.is_file():
        raise ModelError(f"format '{name}' is neither a TOML file nor one of {', '.join(BUILT_IN)}")
    return read_versioned(path, Format, FORMAT_VERSION, _decode)


def _decode(text: str) -> dict[str, Any]:
    """A format that `extends` a built-in one has its settings, and its fields before its own."""
    own: dict[str, Any] = msgspec.toml.decode(text)
    _check_fields(own.get("fields"), text)
    if (name := own.pop("extends", None)) is None:
        return own
    if name not in BUILT_IN:
        raise msgspec.DecodeError(f"`extends` must be one of {', '.join(BUILT_IN)}, not {name!r}")
    version = 1 if own.get("version") == 1 else FORMAT_VERSION
    base: dict[str, Any] = msgspec.to_builtins(load_format(name).as_of(version))
    del base["version"], base["name"]
    return base | own | {"fields": [*base["fields"], *own.get("fields", ())]}


def _check_fields(fields: object, text: str) -> None:
    """One at a time, so that a fault is given with the line of its `[[fields]]`."""
    lines = [
        n for n, line in enumerate(text.splitlines(), 1) if line.strip().startswith("[[fields]]")
    ]
    for line, field in zip(lines, fields if isinstance(fields, list) else (), strict=False):
        try:
            msgspec.convert(field, Field)
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"the field at line {line}: {error}") from None


def _with_channels(text_of: Format, channels_of: Format, name: str) -> Format:
    """One format's text, to the letter, beside the numeric channels of another."""
    fields = {field.key: field for field in text_of.fields}
    for number in channels_of.fields:
        if isinstance(number, NumberField):
            own = fields.get(number.key, replace(number, buckets=()))
            fields[number.key] = replace(own, transform=number.transform)
    return replace(text_of, name=name, fields=tuple(fields.values()))
