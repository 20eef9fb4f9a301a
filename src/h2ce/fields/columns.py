"""What a column's heading, or a record's key, says that it holds."""

import re
import shlex
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from h2ce.api.errors import InvalidRequestError

KM_IN = (
    dict.fromkeys(["km", "kms", "kilometers", "kilometres"], 1.0)
    | dict.fromkeys(["m", "meter", "meters", "metres"], 0.001)
    | dict.fromkeys(["mi", "mile", "miles"], 1.609344)
    | dict.fromkeys(["ft", "feet"], 0.0003048)
)
LONGEST_HEADING = 100
POINT_FIELDS = "lat_lon", "lon_lat", "point"
"""Each holds both coordinates. A `point` leaves their order to its value."""
POSITION_FIELDS = "lat", "lon", *POINT_FIELDS, "distance_km"
ADDRESS_PARTS = "street", "house_number", "city"
USER_FIELDS = "user_lat", "user_lon", "user_location"
JUDGING_FIELDS = "label", "clicked", "clicks", "shown_at"
SHOWING_FIELDS = *JUDGING_FIELDS, "views", "page", "weight"
SEARCH_FIELDS = "query_id", "session_id", "query", "shuffled", "action", "shown_ids", *USER_FIELDS
REQUEST_FIELDS = *SEARCH_FIELDS, *SHOWING_FIELDS

_VOCABULARY = tomllib.loads(Path(__file__).with_name("headings.toml").read_text("utf-8"))
_DISTANCE, _AROUND = ({*_VOCABULARY[key].split()} for key in ("distance", "around_a_distance"))
_ACTIONS: dict[str, str] = _VOCABULARY["actions"]
_ANY = {key: "|".join(words.split()) for key, words in _VOCABULARY.items() if type(words) is str}
_WHERE = "|".join(_VOCABULARY["fields"]["point"].split()) + "|" + _ANY["near_a_position"]
_QUALIFIER = re.compile(f"((?P<where>{_WHERE})|{_ANY['qualifiers']})_")
_FILLER = re.compile(f"_({_ANY['fillers']})$")
_CONTAINERS = re.compile(rf"(?i)(({_ANY['containers']})\.)*")
_OF_THE_USER = re.compile(f"^user_({_WHERE})_")
_PATTERNS = {field: re.compile(pattern) for field, pattern in _VOCABULARY["patterns"].items()}
_OUT_OF_TEN = re.compile(r"_(0_|1_|out_of_)10$")
_METRES_OF_SEARCH_ENGINES = re.compile(
    r"_geoDistance|_rankingInfo\.matchedGeoLocation\.distance|geo_distance_meters\.\w+"
)


class Rank(IntEnum):
    """Of two headings for one field, the lower is read. Equals must agree."""

    OWN = 0
    OWN_IN_ANY_CASE = 1
    OTHER = 2
    VAGUE = 3
    LAST = 4


class Column(NamedTuple):
    field: str
    is_sure: bool = True
    """Otherwise a value that does not fit the field shows that the column is something else."""
    factor: float | None = 1.0
    """From its unit to ours. None for a distance whose heading gives no unit."""
    rank: Rank = Rank.OTHER


class ColumnError(InvalidRequestError):
    """A key's value cannot be read. Where the key would be clear as a `field`, it says so."""

    def __init__(self, heading: str, fault: str, field: str | None = None) -> None:
        self.heading, self.field = heading, field
        fault = self.with_flags = f"`{heading[:LONGEST_HEADING]}`{fault}"
        if field:
            none = f"--column {_names(field)[0]}="
            self.with_flags += f"; pass {flags_for(heading, field)} to read it, or {none} for none"
            fault += f"; call it {' or '.join(_names(field))}, or leave it out"
        super().__init__(fault)


_COLUMNS = {
    word.rstrip("?"): Column(field, "?" not in word, rank=Rank(Rank.OTHER + ("??" in word)))
    for field, words in _VOCABULARY["fields"].items()
    for word in words.split()
} | {"basic_category": Column("categories", rank=Rank.LAST)}  # Overture's, and the broadest.


def flags_for(heading: str, field: str) -> str:
    """Quoted for a shell, since a heading is anyone's text."""
    return " or ".join(f"--column {shlex.quote(f'{name}={heading}')}" for name in _names(field))


def _names(field: str) -> Sequence[str]:
    """Each says what a heading may leave open: a distance's unit, or the order of a pair."""
    if field == "distance_km":
        return field, "distance_m", "distance_mi"
    return {"pair": POINT_FIELDS[:2], "point": ["location"]}.get(field, [field])


def hinted_field(heading: str) -> str | None:
    """The field that a column may hold, though it is not read. It is for a message to suggest."""
    hints: dict[str, str] = _VOCABULARY["hints"]
    return next((field for field in hints if re.search(hints[field], key_of(heading))), None)


def likely_flag(field: str, headings: Iterable[str], hint: str | None = None) -> str:
    likely = (heading for heading in headings if hinted_field(heading) == (hint or field))
    return flags_for(next(likely, "HEADING"), field)


def is_displaced(heading: str, headings: Iterable[str]) -> bool:
    """Whether another of a record's keys shows that this one means something else."""
    pattern = _VOCABULARY["not_beside"].get(unwrapped(heading).lower())
    return bool(pattern) and any(re.search(pattern, other) for other in headings)


def is_of_availability(heading: str) -> bool:
    return any(word in _VOCABULARY["availability"].split() for word in words_in(heading))


@lru_cache(maxsize=256)
def kind_of_action(action: str, chosen: tuple[tuple[str, str], ...] = ()) -> str | None:
    """Click, impression or search. An action that was `chosen` for a kind replaces its words."""
    words, named = {*words_in(action)}, dict(chosen)
    kinds = [kind for kind, name in chosen if key_of(name) == key_of(action)]
    kinds += [k for k, known in _ACTIONS.items() if k not in named and words & {*known.split()}]
    return next(iter(kinds), None)


def words_in(heading: str) -> list[str]:
    """Whatever its case, accents and punctuation: "Review Count" and "reviewCount" are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKD", heading))
    return re.findall(r"[a-z0-9]+", spaced.casefold().encode("ascii", "ignore").decode())


def key_of(heading: str) -> str:
    return "_".join(words_in(heading[:LONGEST_HEADING]))


def unwrapped(heading: str) -> str:
    """Without the objects that only hold a record's fields, such as GeoJSON's `properties`."""
    return _CONTAINERS.sub("", heading, count=1)


def column_of(heading: str) -> Column | None:
    return _column_of(heading) if len(heading) <= LONGEST_HEADING else None


@lru_cache(maxsize=8192)
def _column_of(heading: str) -> Column | None:
    inner = unwrapped(heading)
    name, is_of_ten = _OUT_OF_TEN.subn("", key_of(inner))
    column = _distance(inner) or _named(_OF_THE_USER.sub("user_", name))
    column = column or next((Column(f) for f in _PATTERNS if _PATTERNS[f].fullmatch(name)), None)
    if column is None:
        return Column("attribute", False) if heading.lower().startswith("attributes.") else None
    is_reserved = inner.startswith("_") and column.field.rstrip("?") not in (*POSITION_FIELDS, "id")
    if is_reserved or inner == "_distance":  # That is LanceDB's, between vectors.
        return None
    if is_of_ten:
        return column._replace(factor=0.5) if column.field == "rating" else None
    if inner.strip().lower().replace(" ", "_") == column.field:
        return column._replace(rank=Rank.OWN if heading == column.field else Rank.OWN_IN_ANY_CASE)
    return column


def _distance(heading: str) -> Column | None:
    if _METRES_OF_SEARCH_ENGINES.fullmatch(heading):
        return Column("distance_km", factor=KM_IN["m"])
    words = words_in(heading)
    units = [KM_IN[word] for word in words if word in KM_IN]
    others = {word for word in words if word not in KM_IN} - _AROUND
    if len(units) > 1 or not others <= _DISTANCE or not (others or words in (["km"], ["miles"])):
        return None
    rank = Rank.OTHER if units and others else Rank.VAGUE
    return Column("distance_km", bool(others), units[0] if units else None, rank)


def _named(name: str) -> Column | None:
    """By its main words: `Store name` is a name, and `City name` is a city."""
    rest, is_of_a_position = name, False
    while (column := _COLUMNS.get(rest)) is None and (qualifier := _QUALIFIER.match(rest)):
        is_of_a_position |= bool(qualifier["where"])
        rest = rest[qualifier.end() :]
    if column and (rest == name or column.field in (*POSITION_FIELDS, *ADDRESS_PARTS, "address")):
        return column._replace(is_sure=True) if is_of_a_position else column
    if column and is_of_a_position:  # A `location.type` is no category.
        column = column._replace(rank=Rank.VAGUE) if column.field == "name" else None
    if column is None and (filler := _FILLER.search(name)):
        column = _named(name[: filler.start()])
    if column is None or column.field in REQUEST_FIELDS:  # `total_clicks` is a place's.
        return None
    return column._replace(is_sure=column.field in POSITION_FIELDS)
