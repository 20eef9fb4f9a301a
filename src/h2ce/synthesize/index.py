"""Which of a catalogue's places answer a query for a kind or a name, and which come close."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import chain
from random import Random
from typing import NamedTuple

from h2ce.synthesize.places import Place
from h2ce.synthesize.wording import KINDS, Kind

TRUSTED_LABELS = 2  # Catalogues put the surest category first, and later ones are often wrong.
_MOST_RELATED = 1000  # For each kind. All of them would take memory by the square of the catalogue.
_WORD = re.compile(r"\w{3,}")


class Group(NamedTuple):
    """Places by their index in the catalogue."""

    kind: Kind
    members: list[int]
    named: list[int]
    """The members whose name alone gives their kind away."""
    related: list[int]
    lures: list[int]
    """Places of another family with the kind's noun in their name, as a Park Hotel has."""
    suspected: set[int]
    """The members, and places that may be of the kind too, so cannot serve as wrong answers."""


class PlaceIndex:
    def __init__(self, places: Sequence[Place], kinds: Sequence[Kind] = KINDS) -> None:
        self.places, self._labels = places, [place.labels for place in places]
        self._with_label: dict[str, list[int]] = defaultdict(list)
        self._with_word: dict[str, set[int]] = defaultdict(set)
        for index, place in enumerate(places):
            for category in self._labels[index]:
                self._with_label[category].append(index)
            for word in words_of(place.name):
                self._with_word[word].add(index)
        self._labels_with: dict[str, set[str]] = defaultdict(set)
        for label in self._with_label:
            for phrase in _phrases_in(label):
                self._labels_with[phrase].add(label)

        own_labels = [set(filter(kind.categories.fullmatch, self._with_label)) for kind in kinds]
        self._labels_of_family: dict[str | None, set[str]] = defaultdict(set)
        self._kind_of: dict[str, Kind] = {}
        # A label's own kind is the narrowest that takes it in.
        for kind, labels in sorted(
            zip(kinds, own_labels, strict=True), key=lambda each: -each[0].breadth()
        ):
            self._labels_of_family[kind.family] |= labels
            self._kind_of |= dict.fromkeys(labels, kind)
        self.in_phrase_book = self._groups(zip(kinds, own_labels, strict=True))
        self._group_of = {group.kind.categories: group for group in self.in_phrase_book}
        # A noun of the phrase book is never asked for as a label too, or answers could disagree.
        nouns = {noun for kind in kinds for noun in kind.nouns["en"]}
        self.by_label = self._groups(
            (Kind.of_label(label), self._labels_with[label])
            for label in self._with_label
            if label not in nouns
        )
        in_any_language = chain.from_iterable(chain(*kind.nouns.values()) for kind in kinds)
        self.kind_words = words_of(" ".join([*in_any_language, *self._with_label]))
        self._sounding_alike: dict[tuple[str, str], list[Group]] = {}

    def like(self, place: Place) -> list[int]:
        """Places of the same category."""
        return self._with_label.get(place.labels[0], [])

    def sharing_a_word(self, place: Place) -> set[int]:
        return set().union(*(self._with_word.get(word, ()) for word in words_of(place.name)))

    def with_words_of(self, name: str) -> set[int]:
        holders = sorted((self._with_word.get(word, set()) for word in words_of(name)), key=len)
        return set.intersection(*holders) if holders else set()

    def kind_of(self, label: str) -> Kind | None:
        return self._kind_of.get(label)

    def narrowest_group(self, place: Place) -> Group | None:
        kinds = filter(None, map(self._kind_of.get, place.labels[:TRUSTED_LABELS]))
        kind = min(kinds, key=Kind.breadth, default=None)
        return kind and self._group_of.get(kind.categories)

    def noun_for(self, label: str, language: str, random: Random) -> str:
        nouns = (kind := self.kind_of(label)) and kind.nouns.get(language)
        return random.choice([nouns[0], *nouns]) if nouns else label

    def sounding_like(self, noun: str, language: str) -> list[Group]:
        """Kinds with a noun that is spelt much like it, as "fire station" is like "gas station"."""
        if (noun, language) not in self._sounding_alike:
            called = {n: g for g in self.in_phrase_book for n in g.kind.nouns.get(language, ())[:1]}
            close = get_close_matches(noun, called, n=6, cutoff=0.5)
            self._sounding_alike[noun, language] = [called[each] for each in close]
        return self._sounding_alike[noun, language]

    def _groups(self, kinds: Iterable[tuple[Kind, set[str]]]) -> list[Group]:
        found = ((kind, labels, self._surely_labelled(labels)) for kind, labels in kinds)
        groups = (self._group(*each) for each in found if len(each[2]) >= 2)
        return [group for group in groups if len(group.suspected) < len(self.places)]

    def _resembling(self, kind: Kind) -> set[str]:
        """Labels that may be a catalogue's own words for the kind: "grocery", or "barber shop"."""
        longer = (self._labels_with.get(noun, ()) for noun in kind.nouns["en"])
        shorter = (_phrases_in(noun) & self._with_label.keys() for noun in kind.nouns["en"])
        return {label for label in chain(*longer, *shorter) if label not in self._kind_of}

    def _labelled(self, labels: Iterable[str], step: int = 1) -> set[int]:
        return {index for label in labels for index in self._with_label[label][::step]}

    def _surely_labelled(self, labels: set[str], step: int = 1) -> list[int]:
        found = sorted(self._labelled(labels, step))
        return [i for i in found if not labels.isdisjoint(self._labels[i][:TRUSTED_LABELS])]

    def _group(self, kind: Kind, labels: set[str], members: list[int]) -> Group:
        nouns = (noun.casefold() for nouns in kind.nouns.values() for noun in nouns)
        named = {index for noun in nouns for index in self._with_word.get(noun, ())}
        neighbours = self._labels_of_family[kind.family] or {
            label for index in members for label in self._labels[index]
        }
        suspected = self._labelled(labels | self._resembling(kind)) | named
        most = min(_MOST_RELATED, 25 * len(members))
        step = 1 + sum(len(self._with_label[label]) for label in neighbours - labels) // most
        related = [
            i for i in self._surely_labelled(neighbours - labels, step) if i not in suspected
        ]

        def is_foreign(label: str) -> bool:
            return label in self._kind_of and label not in neighbours and label not in labels

        lures = [i for i in sorted(named) if all(map(is_foreign, self._labels[i]))]
        return Group(kind, members, sorted(named.intersection(members)), related, lures, suspected)


def words_of(name: str) -> set[str]:
    return set(_WORD.findall(name.casefold()))


def _phrases_in(label: str) -> set[str]:
    """Itself, and each run of up to four of its words."""
    words = label.split()
    runs = (words[start : start + count] for start in range(len(words)) for count in range(1, 5))
    return {label, *map(" ".join, runs)}
