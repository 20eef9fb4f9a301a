"""Which of a catalogue's places answer a query for a kind or a name, and which come close."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from h2ce.data.synthesize.places import Place
from h2ce.data.synthesize.wording import KINDS, Kind

_TRUSTED_LABELS = 2  # Catalogues put the surest category first, and later ones are often wrong.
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
        self.places = places
        self._with_label: dict[str, list[int]] = defaultdict(list)
        self._with_word: dict[str, list[int]] = defaultdict(list)
        for index, place in enumerate(places):
            for category in place.labels:
                self._with_label[category].append(index)
            for word in words_of(place.name):
                self._with_word[word].append(index)
        self._labels_of_family: dict[str | None, set[str]] = defaultdict(set)
        for kind in kinds:
            self._labels_of_family[kind.family] |= self._labels_of(kind)
        self._known_labels: set[str] = set().union(*self._labels_of_family.values())
        self._unknown_labels = sorted(self._with_label.keys() - self._known_labels)
        self.in_phrase_book = self.groups(kinds)
        # A noun of the phrase book is never asked for as a label too, or answers could disagree.
        nouns = {noun for kind in kinds for noun in kind.nouns["en"]}
        self.by_label = self.groups(
            Kind.of_label(label) for label in self._with_label if label not in nouns
        )
        in_any_language = chain.from_iterable(chain(*kind.nouns.values()) for kind in kinds)
        self.kind_words = words_of(" ".join([*in_any_language, *self._with_label]))

    def groups(self, kinds: Iterable[Kind]) -> list[Group]:
        groups = map(self._group, kinds)
        return [g for g in groups if len(g.members) >= 2 and len(g.suspected) < len(self.places)]

    def like(self, place: Place) -> list[int]:
        """Places of the same category."""
        return self._with_label[place.labels[0]]

    def sharing_a_word(self, place: Place) -> list[int]:
        return sorted({index for word in words_of(place.name) for index in self._with_word[word]})

    def _labels_of(self, kind: Kind) -> set[str]:
        return set(filter(kind.categories.fullmatch, self._with_label))

    def _resembling(self, kind: Kind) -> list[str]:
        """Labels that may be a catalogue's own words for the kind: "grocery", or "barber shop"."""
        return [
            label
            for label in self._unknown_labels
            for noun in kind.nouns["en"]
            if f" {label} " in f" {noun} " or f" {noun} " in f" {label} "
        ]

    def _labelled(self, labels: Iterable[str]) -> set[int]:
        return {index for label in labels for index in self._with_label[label]}

    def _surely_labelled(self, labels: set[str]) -> list[int]:
        return [
            index
            for index in sorted(self._labelled(labels))
            if labels.intersection(self.places[index].labels[:_TRUSTED_LABELS])
        ]

    def _group(self, kind: Kind) -> Group:
        labels = self._labels_of(kind)
        members = self._surely_labelled(labels)
        nouns = (noun.casefold() for nouns in kind.nouns.values() for noun in nouns)
        named = {index for noun in nouns for index in self._with_word.get(noun, ())}
        neighbours = self._labels_of_family[kind.family] or {
            label for index in members for label in self.places[index].labels
        }
        suspected = self._labelled([*labels, *self._resembling(kind)]) | named
        related = [index for index in self._surely_labelled(neighbours) if index not in suspected]
        foreign = self._known_labels - neighbours - labels
        lures = [i for i in sorted(named) if foreign.issuperset(self.places[i].labels)]
        return Group(kind, members, sorted(named.intersection(members)), related, lures, suspected)


def words_of(name: str) -> set[str]:
    return set(_WORD.findall(name.casefold()))
