"""The kinds of place that the starter never learns, so that its cases can ask for new ones."""

import re
import tomllib
from itertools import chain
from pathlib import Path

from h2ce.synthesize.book import Kind
from h2ce.synthesize.places import Place
from h2ce.synthesize.spelling import without_accents

_ENTRIES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["kinds"]
_KINDS = [Kind.of_entry("held out", *entry) for entry in _ENTRIES.items()]
_LABELS = re.compile(rf"\b({'|'.join(kind.categories.pattern for kind in _KINDS)})\b")
_CLOSE_KINDS = (
    "moto|scooter|watch|clock|relo[gj]|uhr|orolog|horlog|diplom|consul|konsul|gambl|gaming"
    "|bookmaker|spring|drinking|water.well|fire|feuerwehr|pomp[ie]|bombe|brandweer|driver|driving"
    "|insur|as+[ei][cg]ur|assur|government|civic|city hall|public.building"
)
"""Parts of words. Matching too much only loses a few terms."""
_NOUNS = [without_accents(noun) for kind in _KINDS for noun in chain(*kind.nouns.values())]
_TEXT = re.compile("|".join([_CLOSE_KINDS, *(rf"\b{re.escape(noun)}" for noun in _NOUNS)]))


def is_held_out(place: Place) -> bool:
    return bool(_LABELS.search(", ".join(place.labels)))


def is_near_held_out(text: str) -> bool:
    return bool(_TEXT.search(without_accents(text)))
