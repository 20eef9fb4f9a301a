"""The workload's queries, written or drawn by rule, and the labels that their rules give."""

import random
import tomllib
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from places import TOWNS, Place, folded, town_name

from h2ce.api.geo import LatLon, haversine_km

DRAWN_OF_EACH_KIND = 200
ASKED_FROM_AFAR = "kind_in_town", "chain_in_town"
_KEYBOARD = "qwertyuiop", "asdfghjkl", "zxcvbnm"
_TOWN_WORDINGS = "{kind} in {town}", "{kind} {town}", "{town} {kind}"
_KINDS_ASKED_BY_TOWN = (
    "restaurant cafe bar pub hotel museum pharmacy bank bakery supermarket school park theatre "
    "cinema library hospital parking hairdresser nightclub playground pizza ice_cream"
)

_folded = cache(folded)


class Question(NamedTuple):
    kind: str
    town: str
    query: str
    rule: str

    @property
    def half(self) -> str:
        """The query's words alone decide it, so no query is in both halves."""
        return "final" if zlib.crc32(folded(self.query).encode()) % 2 else "guide"

    def labels(self, places: Sequence[Place], position: LatLon) -> dict[str, int]:
        """The right places by id: 2 for those about as near as the nearest, and 1 for the rest."""
        km = {place.fields["id"]: haversine_km(position, place.point) for place in places}
        right = [
            place.fields["id"]
            for place in places
            if place.town == self.town and _fits(self.rule, place, km[place.fields["id"]])
        ]
        nearest = min((km[each] for each in right), default=0)
        if self.kind == "nearest":
            return {each: 2 for each in right if km[each] <= 1.1 * nearest + 0.02}
        return {each: 2 if km[each] <= 2 * nearest + 0.2 else 1 for each in right}


def written() -> list[Question]:
    kinds = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())
    return [
        Question(kind, town, query, rule)
        for kind, towns in kinds.items()
        for town, rules in towns.items()
        for query, rule in rules.items()
    ]


def drawn(places: Sequence[Place]) -> Iterator[Question]:
    """Half-typed names, mistyped names, and kinds of place in a named town."""
    draw = random.Random(0)
    named = [each for each in places if 8 <= len(each.fields["name"]) <= 30]
    chosen = draw.sample(named, 2 * DRAWN_OF_EACH_KIND)
    for place in chosen[:DRAWN_OF_EACH_KIND]:
        name = place.fields["name"].lower()
        typed = name[: max(5, round(len(name) * draw.uniform(0.4, 0.75)))].strip()
        yield Question("half_typed_name", place.town, typed, f"^{folded(typed)}")
    for place in chosen[DRAWN_OF_EACH_KIND:]:
        name = place.fields["name"].lower()
        yield Question("mistyped_name", place.town, _mistyped(name, draw), f"={folded(name)}")
    found = {(each.town, kind) for each in places for kind in each.fields["categories"]}
    in_towns = [
        Question("kind_in_town", town, wording.format(kind=folded(kind), town=name), kind)
        for town, name in ((town, town_name(town).lower()) for town in TOWNS)
        for kind in _KINDS_ASKED_BY_TOWN.split()
        for wording in _TOWN_WORDINGS
        if (town, kind) in found
    ]
    yield from draw.sample(in_towns, DRAWN_OF_EACH_KIND)


def _mistyped(name: str, draw: random.Random) -> str:
    """One letter is dropped, doubled, typed too early, or missed for the key beside it."""
    at = draw.choice([at for at in range(1, len(name)) if name[at].isalpha()])
    before, letter, after = name[:at], name[at], name[at + 1 :]
    slips = [before + after, before + 2 * letter + after, before[:-1] + letter + before[-1] + after]
    for row in _KEYBOARD:
        if letter in row:
            slips.append(before + row[abs(row.index(letter) - 1)] + after)
    return draw.choice([slip for slip in slips if slip != name])


def _fits(rule: str, place: Place, km: float) -> bool:
    alternatives = (each.split(" & ") for each in rule.split(" | ") if each)
    return any(all(_holds(term, place, km) for term in terms) for terms in alternatives)


def _holds(term: str, place: Place, km: float) -> bool:
    """`queries.toml` explains the conditions. A drawn rule may also have `^start`, of the name."""
    name, words = _folded(place.fields["name"]), _folded(term)
    match term[0]:
        case "=":
            return name == words
        case "^":
            return name.startswith(words)
        case "~":
            return f" {words} " in f" {name} "
        case "@":
            return f" {words} " in f" {_folded(place.fields['address'])} "
        case "<":
            return km <= float(term[1:])
        case "#":
            key, values = term[1:].split("=")
            return place.tags.get(key) in values.split(",")
        case _:
            return words in map(_folded, place.fields["categories"])
