"""The phrase book: kinds of place, what people need of them, and how they ask in each language."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self


def _book(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


_CONDITIONS, _NEEDS, _NAMES = map(_book, ["conditions.toml", "needs.toml", "names.toml"])
DISTANCES_IN_WORDS: dict[str, dict[str, float]] = {
    language: phrases.pop("distances") for language, phrases in _CONDITIONS.items()
}
QUERIES: dict[str, dict[str, list[str]]] = {
    language: phrases | _CONDITIONS[language] for language, phrases in _book("queries.toml").items()
}
LANGUAGES = list(QUERIES)
ANY_LANGUAGE = "any"
_CHOICE = re.compile(r"<([^<>]+)>")
_NO_PATTERN = re.compile("(?!)")


def _by_language(entry: str) -> dict[str, list[str]]:
    columns = zip([*LANGUAGES, ANY_LANGUAGE], map(str.strip, entry.split("|")), strict=False)
    return {language: column.split("/") for language, column in columns if column}


class Kind(NamedTuple):
    categories: re.Pattern[str]
    """Matches the whole of a category label that belongs to this kind."""
    nouns: dict[str, list[str]]
    family: str | None

    @classmethod
    def of_entry(cls, family: str, pattern: str, entry: str) -> Self:
        nouns = {key: own for key, own in _by_language(entry).items() if key in LANGUAGES}
        return cls(re.compile("|".join([pattern, *map(re.escape, nouns["en"])])), nouns, family)

    @classmethod
    def of_label(cls, label: str) -> Self:
        """A category that the phrase book lacks is asked for by its own label, in English."""
        return cls(_NO_PATTERN, {"en": [label]}, None)

    @property
    def name(self) -> str:
        return self.nouns["en"][0]

    def breadth(self) -> int:
        """A general kind's pattern takes in its special cases, and so is the longer."""
        return len(self.categories.pattern)

    @property
    def spellings(self) -> list[str]:
        """Its category, in the words of one catalogue or another."""
        return _spellings(self.categories, self.name)


class Need(NamedTuple):
    """Words that ask for a place without naming its kind, such as "aspirin" or "I'm hungry"."""

    text: str
    language: str
    kinds: list[str]
    """By their names."""
    second_best: list[str]
    purpose: str = ""
    """Its list of wordings, unless it is a whole query."""


def _needs() -> Iterator[Need]:
    for kind, (_, _, entry) in zip(KINDS, _KIND_ENTRIES, strict=True):
        for text in _by_language(entry).get(ANY_LANGUAGE, ()):
            yield Need(text, ANY_LANGUAGE, [kind.name], [])
    for purpose in "goods", "dishes", "services":
        for key, entry in _NEEDS[purpose].items():
            first, second = (re.findall(r"\w[^,]*", each) for each in key.partition(";")[::2])
            for language, texts in _by_language(entry).items():
                yield from (Need(text, language, first, second, purpose) for text in texts)


_KIND_ENTRIES = [(name, *each) for name, own in _book("kinds.toml").items() for each in own.items()]
KINDS = [Kind.of_entry(*each) for each in _KIND_ENTRIES]
NEEDS = list(_needs())
ATTRIBUTES = {tuple(key.split("/")): _by_language(own) for key, own in _NEEDS["attributes"].items()}
SHORT_FORMS = {word: own for word, *own in (w.split("/") for w in _NAMES["abbreviations"].split())}
TOWNS = [town.strip().split("/") for town in _NAMES["towns"].split(",")]


@cache
def _spellings(categories: re.Pattern[str], noun: str) -> list[str]:
    words = [noun, *re.split(r"[|()]", categories.pattern.replace("\\ ", " "))]
    plain = (each for each in dict.fromkeys(words) if re.fullmatch("[a-z ]+", each))
    return list(filter(categories.fullmatch, plain)) or [noun]


@cache
def kinds_of(label: str) -> list[Kind]:
    """From the narrowest."""
    return sorted((kind for kind in KINDS if kind.categories.fullmatch(label)), key=Kind.breadth)


def wording(language: str, purpose: str, random: Random, tries: int = 1) -> str:
    """The shortest of so many. Its gaps are filled afterwards, so a `<` in a name stays text."""

    def chosen(choice: str) -> str:
        options = QUERIES[language].get(choice) or choice.split("|")
        return _CHOICE.sub(lambda inner: chosen(inner[1]), random.choice(options))

    return min((" ".join(chosen(purpose).split()) for _ in range(tries)), key=len)
