"""Draw a query, with places that answer it, that come close, and that are unrelated."""

import math
from collections.abc import Container, Sequence
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from h2ce.api.errors import InvalidRequestError
from h2ce.data.synthesize.index import Group, PlaceIndex, words_of
from h2ce.data.synthesize.keywords import KeywordIndex, Keywords
from h2ce.data.synthesize.lookalikes import Lookalikes
from h2ce.data.synthesize.places import Place
from h2ce.data.synthesize.rules import Intent
from h2ce.data.synthesize.wording import (
    KINDS,
    LANGUAGES,
    Kind,
    as_remembered,
    as_spelt,
    as_typed,
    word_query,
    wording,
)

_INTENT_SHARES = {Intent.NEAREST: 0.29, Intent.BEST: 0.34, Intent.PLAIN: 0.13, Intent.NAME: 0.24}
_KEYWORD_SHARE = 0.45
"""Of requests by name."""
_SURPLUS_WORD_SHARE = 0.35
"""Of requests by keywords. With no place that has every word, the one with most must win."""
_PHRASE_BOOK_SHARE = 0.82
_RELATED_SHARE = 0.5
_LOOKALIKE_SHARE = 0.5
"""Of a named place's near misses."""
_ECHO_SHARE = 0.25
"""Of requests in which one answer's name repeats the query's noun, which makes it no better."""


class Question(NamedTuple):
    query: str
    intent: Intent
    language: str
    answers: list[Place]
    related: list[Place]
    unrelated: list[Place]
    hidden: set[str]
    """Fields to leave out, as some catalogues do."""
    partial_matches: Sequence[Place] = ()


class Questions:
    """Draws from one catalogue, so that a request's addresses all belong to one region."""

    def __init__(
        self, places: Sequence[Place], random: Random, kinds: Sequence[Kind] = KINDS
    ) -> None:
        self._index, self._places, self._random = PlaceIndex(places, kinds), places, random
        self._keywords = KeywordIndex(places, self._index.kind_words, random)
        self._lookalikes = Lookalikes((place.name for place in places), random)
        if not self._index.in_phrase_book and not self._index.by_label:
            raise InvalidRequestError("it needs a category that two places share and a third lacks")

    def draw(self, size: int) -> Question:
        random = self._random
        [intent] = random.choices(list(_INTENT_SHARES), list(_INTENT_SHARES.values()))
        if intent is not Intent.NAME:
            return self._by_kind(intent, size)
        wanted = random.randrange(len(self._places))
        if random.random() < _KEYWORD_SHARE and (keywords := self._keywords.of(wanted)):
            question = self._by_keywords(keywords, size)
        else:
            question = self._by_name(self._places[wanted], size)
        # Where every place has that name, as in one chain's catalogue, none is a wrong answer.
        is_telling = question.partial_matches or question.related or question.unrelated
        return question if is_telling else self._by_kind(Intent.PLAIN, size)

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

    def _by_keywords(self, keywords: Keywords, size: int) -> Question:
        random, query = self._random, keywords.text
        barred = {*keywords.matches, *keywords.partial_matches}
        if random.random() < _SURPLUS_WORD_SHARE:
            query, also_asked_for = self._keywords.misremembered(keywords)
            barred |= also_asked_for
        answers = self._some(keywords.matches, random.randint(1, size // 2))
        partial = self._some(keywords.partial_matches, random.randint(0, size // 2))
        alike = [i for i in self._index.like(answers[0]) if i not in barred]
        related, unrelated = self._others(alike, barred, size - len(answers) - len(partial))
        query, hidden = as_typed(as_spelt(query, random), random), self._maybe("categories", 0.3)
        return Question(query, Intent.NAME, "any", answers, related, unrelated, hidden, partial)

    def _by_name(self, place: Place, size: int) -> Question:
        random = self._random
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
        partial = [other for other in related if _has_half_of(name, other)]
        related = [other for other in related if other not in partial]
        intent = Intent.NEAREST if is_chain and random.random() < 0.5 else Intent.NAME
        hidden = self._maybe("categories", 0.2) | self._maybe("address", 0.4)
        subject = as_spelt(name, random)
        return self._worded(
            Question(subject, intent, language, answers, related, unrelated, hidden, partial)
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
        street, towns = answers[0].street, {place.town for place in answers} - {""}
        if street and random.random() < 0.06:
            return question._replace(
                query=wording(question.language, "on_street", random).format(
                    question.query, street
                ),
                answers=[place for place in answers if place.street == street],
                related=question.related + [place for place in answers if place.street != street],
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


def _has_half_of(name: str, place: Place) -> bool:
    asked = words_of(name)
    return bool(asked) and 2 * len(asked & words_of(place.name)) >= len(asked)


def _named_after(noun: str, place: Place) -> Place:
    if noun.lower() in place.name.lower():
        return place
    return replace(place, name=f"{noun.capitalize()} {place.name}")
