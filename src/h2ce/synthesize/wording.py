"""How people ask for a kind of place, in each language of the phrase book."""

import re
import tomllib
from pathlib import Path
from random import Random
from typing import NamedTuple

from h2ce.synthesize.rules import Intent

_BOOK = tomllib.loads(Path(__file__).with_name("phrases.toml").read_text(encoding="utf-8"))
LANGUAGES: list[str] = _BOOK["languages"]


class Kind(NamedTuple):
    categories: re.Pattern[str]
    """Matches the whole of a category label that belongs to this kind."""
    nouns: dict[str, list[str]]

    @classmethod
    def of_label(cls, label: str) -> "Kind":
        """A category that the phrase book lacks is asked for by its own label, in English."""
        return cls(re.compile(rf"(.* )?{re.escape(label)}( .*)?"), {"en": [label]})


KINDS = [
    Kind(
        re.compile(categories),
        {code: words.split("/") for code, words in zip(LANGUAGES, nouns.split(" | "), strict=True)},
    )
    for categories, nouns in _BOOK["kinds"].items()
]


def word_query(intent: Intent, language: str, subject: str, random: Random) -> str:
    query: str = random.choice(_BOOK["queries"][language][intent]).replace("{}", subject)
    return query.lower() if random.random() < 0.3 else query
