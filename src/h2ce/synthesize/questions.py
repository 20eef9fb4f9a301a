"""Draw a query, with places that answer it, that come close, and that are unrelated."""

import math
import re
from collections.abc import Container, Sequence
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from h2ce.errors import InvalidRequestError
from h2ce.synthesize.index import Group, PlaceIndex, words_of
from h2ce.synthesize.lookalikes import Lookalikes
from h2ce.synthesize.places import Place
from h2ce.synthesize.rules import Intent
from h2ce.synthesize.wording import (
    LANGUAGES,
    as_remembered,
    as_spelt,
    as_typed,
    word_query,
    wording,
)

_INTENT_SHARES = {Intent.NEAREST: 0.3, Intent.BEST: 0.37, Intent.PLAIN: 0.15, Intent.NAME: 0.18}
_PHRASE_BOOK_SHARE = 0.82
_RELATED_SHARE = 0.5
_LOOKALIKE_SHARE = 0.5
"""Of a named place's near misses."""
_ECHO_SHARE = 0.25
"""Of requests in which one answer's name repeats the query's noun, which makes it no better."""
_HOUSE_NUMBER = re.compile(r"\S*\d\S*")


class Question(NamedTuple):
    query: str
    intent: Intent
    language: str
    answers: list[Place]
    related: list[Place]
    unrelated: list[Place]
    hidden: set[str]
    """Fields to leave out, as some catalogues do."""


class Questions:
    """Draws from one catalogue, so that a request's addresses all belong to one region."""

    def __init__(self, places: Sequence[Place], random: Random) -> None:
        self._index, self._places, self._random = PlaceIndex(places), places, random
        self._lookalikes = Lookalikes((place.name for place in places), random)
        if not self._index.in_phrase_book and not self._index.by_label:
            raise InvalidRequestError("it needs a category that two places share and a third lacks")

    def draw(self, size: int) -> Question:
        [intent] = self._random.choices(list(_INTENT_SHARES), list(_INTENT_SHARES.values()))
        return self._by_name(size) if intent is Intent.NAME else self._by_kind(intent, size)

    def _by_kind(self, intent: Intent, size: int) -> Question:
        random, group = self._random, self._group()
        spoken = list(group.kind.nouns)
        language = random.choice([spoken[0], *spoken])  # English twice as often as another.
        noun = random.choice(group.kind.nouns[language])
        names_alone = bool(group.named) and random.random() < 0.08
        members = group.named if names_alone else group.members
        # Only two answers side by side show what the intent means, so they are in the majority.
        wanted = random.randint(math.ceil(0.4 * size), math.ceil(0.7 * size))
        answers = self._some(members, wanted)
        is_lured = group.lures and not names_alone and random.random() < 0.2
        related, unrelated = self._others(
            group.lures if is_lured else group.related,
            group.suspected.union(group.related),
            size - len(answers),
        )
        hidden = {"categories"} if names_alone else self._maybe("address", 0.4)
        subject = as_spelt(noun, random)
        question = Question(subject, intent, language, answers, related, unrelated, hidden)
        if intent is Intent.PLAIN and group.kind.needs and random.random() < 0.75:
            need = as_typed(random.choice(group.kind.needs), random)
            return question._replace(query=need, language="any")
        if len(answers) > 1 and random.random() < _ECHO_SHARE:
            # Not the first, whose street may narrow the answers to it alone.
            question = question._replace(answers=[*answers[:-1], _named_after(noun, answers[-1])])
        return self._worded(question)

    def _by_name(self, size: int) -> Question:
        random, place = self._random, self._random.choice(self._places)
        language = random.choice([LANGUAGES[0], *LANGUAGES])
        name = as_remembered(place.name, random)
        alike = self._index.like(place)
        sharing = self._index.sharing_a_word(place)
        # A place whose name holds every word of the query cannot be called a wrong answer.
        namesakes = {i for i in sharing if words_of(name) <= words_of(self._places[i].name)}
        namesakes |= {i for i in alike if self._places[i].name == place.name}

        is_chain = random.random() < 0.2
        branches = self._some(alike, min(2, size - 2) if is_chain else 0)
        answers = [place, *(replace(place, address=branch.address) for branch in branches)]
        close = sorted(set(random.choice([alike, sharing or alike])) - namesakes)
        related, unrelated = self._others(
            close, namesakes | {*alike, *sharing}, size - len(answers), related_share=0.65
        )
        related = [self._maybe_disguised(other, place, name) for other in related]
        intent = Intent.NEAREST if is_chain and random.random() < 0.5 else Intent.NAME
        hidden = self._maybe("categories", 0.2) | self._maybe("address", 0.4)
        subject = as_spelt(name, random)
        return self._worded(
            Question(subject, intent, language, answers, related, unrelated, hidden)
        )

    def _maybe_disguised(self, other: Place, wanted: Place, asked_as: str) -> Place:
        """The other place, or a lookalike of the wanted one at its address."""
        is_disguised = self._random.random() < _LOOKALIKE_SHARE
        if is_disguised and (name := self._lookalikes.of(wanted.name, asked_as)):
            return replace(other, name=name, categories=wanted.categories)
        return other

    def _worded(self, bare: Question) -> Question:
        """From a question whose query is only its subject: a noun, or a name."""
        question = self._located(bare)
        query = word_query(question.intent, question.language, question.query, self._random)
        return question._replace(query=query)

    def _located(self, question: Question) -> Question:
        """Now and then with a street, which narrows the answers, or with the town of them all."""
        random, answers = self._random, question.answers
        street, towns = _street(answers[0]), {_town(place) for place in answers} - {""}
        if street and random.random() < 0.06:
            return question._replace(
                query=wording(question.language, "on_street", random).format(
                    question.query, street
                ),
                answers=[place for place in answers if _street(place) == street],
                related=question.related + [place for place in answers if _street(place) != street],
                hidden=question.hidden - {"address"},
            )
        if len(towns) == 1 and random.random() < 0.1:
            in_town = wording(question.language, "in_town", random)
            return question._replace(query=in_town.format(question.query, *towns))
        return question

    def _maybe(self, key: str, chance: float) -> set[str]:
        return {key} if self._random.random() < chance else set()

    def _group(self) -> Group:
        known, by_label = self._index.in_phrase_book, self._index.by_label
        from_book = self._random.random() < _PHRASE_BOOK_SHARE
        groups = (known if from_book else by_label) or known or by_label
        return self._random.choices(groups, [math.log(len(each.members)) for each in groups])[0]

    def _some(self, pool: Sequence[int], count: int) -> list[Place]:
        return [self._places[i] for i in self._random.sample(pool, min(count, len(pool)))]

    def _others(
        self,
        related: Sequence[int],
        barred: Container[int],
        count: int,
        related_share: float = _RELATED_SHARE,
    ) -> tuple[list[Place], list[Place]]:
        """At most `count` places: some of the related ones, and others that are not barred."""
        everyone, avoided = range(len(self._places)), set(related)
        drawn = self._random.sample(everyone, min(len(everyone), 4 * count))
        # In a small catalogue, few of those drawn may be allowed, and few in all.
        allowed = (i for i in chain(drawn, everyone) if i not in barred and i not in avoided)
        rest = list(dict.fromkeys(islice(allowed, 2 * count)))
        wanted = sum(self._random.random() < related_share for _ in range(count))
        close = self._some(related, max(wanted, count - len(rest)))
        return close, [self._places[index] for index in rest[: count - len(close)]]


def _named_after(noun: str, place: Place) -> Place:
    if noun.lower() in place.name.lower():
        return place
    return replace(place, name=f"{noun.capitalize()} {place.name}")


def _street(place: Place) -> str:
    return " ".join(_HOUSE_NUMBER.sub("", (place.address or "").split(",")[0]).split())


def _town(place: Place) -> str:
    """Known only for "street, town", since a further part may be a suite as well as a state."""
    parts = (place.address or "").split(",")
    return " ".join(_HOUSE_NUMBER.sub("", parts[1]).split()) if len(parts) == 2 else ""
