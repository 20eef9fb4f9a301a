"""How people ask for a place, in each language of the phrase book."""

import re
import tomllib
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self

from h2ce.synthesize.rules import Intent


def _book(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


_CONDITIONS = _book("conditions.toml")
DISTANCES_IN_WORDS: dict[str, dict[str, float]] = {
    language: phrases.pop("distances") for language, phrases in _CONDITIONS.items()
}
QUERIES: dict[str, dict[str, list[str]]] = {
    language: phrases | _CONDITIONS[language] for language, phrases in _book("queries.toml").items()
}
LANGUAGES = list(QUERIES)
_CHOICE = re.compile(r"<([^<>]+)>")
_NO_PATTERN = re.compile("(?!)")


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
        return cls(_NO_PATTERN, {"en": [label]}, [], None)

    def breadth(self) -> int:
        """A general kind's pattern takes in its special cases, and so is the longer."""
        return len(self.categories.pattern)

    @property
    def spellings(self) -> list[str]:
        """Its category, in the words of one catalogue or another."""
        return _spellings(self.categories, self.nouns["en"][0])


KINDS = [
    Kind.of_entry(family, pattern, entry)
    for family, entries in _book("kinds.toml").items()
    for pattern, entry in entries.items()
]


@cache
def _spellings(categories: re.Pattern[str], noun: str) -> list[str]:
    words = [noun, *re.split(r"[|()]", categories.pattern.replace("\\ ", " "))]
    plain = (each for each in dict.fromkeys(words) if re.fullmatch("[a-z ]+", each))
    return list(filter(categories.fullmatch, plain)) or [noun]


@cache
def kind_in_phrase_book(label: str) -> Kind | None:
    fitting = (kind for kind in KINDS if kind.categories.fullmatch(label))
    return min(fitting, key=Kind.breadth, default=None)


def word_query(intent: Intent, language: str, subject: str, random: Random, *condition: str) -> str:
    """A condition is the name of its list in the phrase book, and the words that fill it."""
    if condition and intent is Intent.NAME:
        query = subject
    else:
        # Beside a condition, people keep the rest short.
        options = [wording(language, intent, random) for _ in range(4 if condition else 1)]
        query = min(options, key=len).format(subject)
    if condition:
        purpose, words = condition
        query = wording(language, purpose, random).format(query, words)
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
    def shouting_in_part(text: str) -> str:
        return " ".join(random.choice([word, word.upper()]) for word in text.split())

    shares: dict[Callable[[str], str], int] = {str: 18, str.lower: 10, without_accents: 4}
    shares |= {lambda text: text[:1].upper() + text[1:]: 5, str.upper: 3, str.title: 2}
    shares |= {shouting_in_part: 1}
    return random.choices(list(shares), list(shares.values()))[0](query)


def as_a_sign(noun: str, name: str, random: Random) -> str:
    """A name that tells its kind, such as "Hotel Adler"."""
    return " ".join(random.sample([noun.title(), name], 2))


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
