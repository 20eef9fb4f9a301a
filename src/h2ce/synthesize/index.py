"""Which of a catalogue's places answer a query for a kind, and which come close."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from random import Random
from typing import NamedTuple

from h2ce.synthesize.book import KINDS, Kind
from h2ce.synthesize.places import Place
from h2ce.synthesize.retriever import Retriever

TRUSTED_LABELS = 2  # Catalogues put the surest category first, and later ones are often wrong.
_WORD = re.compile(r"\w{3,}")


class Group(NamedTuple):
    """Places by their index in the catalogue."""

    kind: Kind
    members: list[int]
    family: list[int]
    suspected: set[int]
    """The members, and places that may be of the kind too, so cannot serve as wrong answers."""


class PlaceIndex:
    def __init__(self, places: Sequence[Place], kinds: Sequence[Kind] = KINDS) -> None:
        self.places, self.retriever = places, Retriever(places)
        self._with_label: dict[str, list[int]] = defaultdict(list)
        self._with_word: dict[str, list[int]] = defaultdict(list)
        for index, place in enumerate(places):
            for label in place.labels:
                self._with_label[label].append(index)
            for word in words_of(place.name):
                self._with_word[word].append(index)
        # From the broadest, so that a label's own kind is the narrowest that takes it in.
        taking_in = [
            (kind, set(filter(kind.categories.fullmatch, self._with_label)))
            for kind in sorted(kinds, key=Kind.breadth, reverse=True)
        ]
        self.kind_of = {label: kind for kind, labels in taking_in for label in labels}
        self._unknown = {each: words_of(each) for each in self._with_label.keys() - self.kind_of}
        self._families: dict[str | None, list[int]] = defaultdict(list)
        for index, place in enumerate(places):
            self._families[self.family_of(place)].append(index)
        self.in_phrase_book = {group.kind.name: group for group in self._groups(taking_in)}
        unknown = ((Kind.of_label(label), {label}) for label in sorted(self._unknown))
        self.by_label = self._groups(unknown)
        nouns = chain.from_iterable(chain(*kind.nouns.values()) for kind in kinds)
        self.kind_words = words_of(" ".join([*nouns, *self._with_label]))

    def like(self, place: Place) -> list[int]:
        """Places of the same category."""
        return self._with_label.get(place.labels[0], [])

    def family_of(self, place: Place) -> str | None:
        return kind.family if (kind := self.kind_of.get(place.labels[0])) else None

    def narrowest_group(self, place: Place) -> Group | None:
        kinds = filter(None, map(self.kind_of.get, place.labels[:TRUSTED_LABELS]))
        kind = min(kinds, key=Kind.breadth, default=None)
        return kind and self.in_phrase_book.get(kind.name)

    def noun_for(self, label: str, language: str, random: Random) -> str:
        nouns = (kind := self.kind_of.get(label)) and kind.nouns.get(language)
        return random.choice([nouns[0], *nouns]) if nouns else label

    def _groups(self, kinds: Iterable[tuple[Kind, set[str]]]) -> list[Group]:
        groups = (self._group(kind, labels) for kind, labels in kinds if labels)
        return [g for g in groups if len(g.members) > 1 and len(g.suspected) < len(self.places)]

    def _group(self, kind: Kind, labels: set[str]) -> Group:
        def labelled(labels: Iterable[str]) -> set[int]:
            return {index for label in labels for index in self._with_label[label]}

        members = [
            i for i in labelled(labels) if labels & {*self.places[i].labels[:TRUSTED_LABELS]}
        ]
        # A catalogue may have words of its own for the kind, such as "grocery" or "barber shop".
        nouns = list(filter(None, map(words_of, kind.nouns["en"])))
        alike = (k for k, own in self._unknown.items() if any(n <= own or own <= n for n in nouns))
        named = (self._with_word.get(noun.casefold(), ()) for noun in chain(*kind.nouns.values()))
        suspected = labelled([*labels, *alike]).union(*named)
        return Group(kind, sorted(members), self._families[kind.family], suspected)


def words_of(name: str) -> set[str]:
    return set(_WORD.findall(name.casefold()))
