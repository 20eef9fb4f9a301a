"""How people ask for a place, in each language of the phrase book."""

import re
import tomllib
import unicodedata
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self

from h2ce.data.synthesize.rules import Intent


def _book(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


QUERIES: dict[str, dict[str, list[str]]] = _book("queries.toml")
LANGUAGES = list(QUERIES)
_CHOICE = re.compile(r"<([^<>]+)>")


class Kind(NamedTuple):
    categories: re.Pattern[str]
    """Matches the whole of a category label that belongs to this kind."""
    nouns: dict[str, list[str]]
    needs: list[str]
    """Queries that ask for the kind without naming it, such as "I have a toothache"."""
    family: str | None

    @classmethod
    def of_entry(cls, family: str, pattern: str, entry: str) -> Self:
        columns = [column.split("/") for column in entry.split(" | ")]
        nouns = dict(zip(LANGUAGES, columns, strict=False))
        needs = [need for column in columns[len(LANGUAGES) :] for need in column]
        categories = re.compile("|".join([pattern, *map(re.escape, nouns["en"])]))
        return cls(categories, nouns, needs, family)

    @classmethod
    def of_label(cls, label: str) -> Self:
        """A category that the phrase book lacks is asked for by its own label, in English."""
        return cls(re.compile(rf"(.* )?{re.escape(label)}( .*)?"), {"en": [label]}, [], None)


KINDS = [
    Kind.of_entry(family, pattern, entry)
    for family, entries in _book("kinds.toml").items()
    for pattern, entry in entries.items()
]


def word_query(intent: Intent, language: str, subject: str, random: Random) -> str:
    query = wording(language, intent, random).format(subject)
    if random.random() < 0.15:
        query = wording(language, "extras", random).format(query)
    return as_typed(query, random)


def wording(language: str, purpose: str, random: Random) -> str:
    """With every choice made. Its gaps are filled afterwards, so a `<` in a name stays text."""

    def chosen(choice: str) -> str:
        options = QUERIES[language].get(choice) or choice.split("|")
        return _CHOICE.sub(lambda inner: chosen(inner[1]), random.choice(options))

    return " ".join(chosen(purpose).split())


def as_typed(query: str, random: Random) -> str:
    ways = str, str.lower, without_accents, lambda text: text[0].upper() + text[1:]
    [way] = random.choices(ways, [10, 5, 2, 3])
    return way(query)


def as_remembered(name: str, random: Random) -> str:
    """Mostly the name itself, and now and then without its first or last word."""
    words = name.split()
    if random.random() < 0.15 and len(words) > 2:
        del words[random.choice([0, -1])]
    return " ".join(words)


def as_spelt(text: str, random: Random) -> str:
    """Now and then with a letter missing, if it is long enough to be recognised without."""
    if random.random() < 0.08 and len(text) > 7:
        slip = random.randrange(2, len(text))
        return text[:slip] + text[slip + 1 :]
    return text


def without_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text.lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
