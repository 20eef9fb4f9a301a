"""Queries for a kind of place: plain, as a need, within a bound, or with something ruled out."""

import math
from collections.abc import Sequence
from itertools import accumulate
from random import Random

from msgspec.structs import replace

from h2ce.api.errors import InvalidRequestError
from h2ce.synthesize.asking import Asker
from h2ce.synthesize.bounds import Bound
from h2ce.synthesize.index import Group, PlaceIndex
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Intent
from h2ce.synthesize.wording import (
    as_a_sign,
    as_spelt,
    as_typed,
)

_INTENT_SHARES = {Intent.NEAREST: 0.36, Intent.BEST: 0.4, Intent.PLAIN: 0.24}
_PHRASE_BOOK_SHARE = 0.82
_ECHO_SHARE = 0.25
"""Of requests in which one answer's name repeats the query's noun, which makes it no better."""

_RuledOut = tuple[str, list[Place], list[Place]]
"""The words for it, places that they rule out, and places that they allow."""


class KindAsker(Asker):
    def __init__(self, index: PlaceIndex, namesakes: Namesakes, random: Random) -> None:
        super().__init__(index, namesakes, random)
        known, by_label = self._index.in_phrase_book, self._index.by_label
        if not known and not by_label:
            raise InvalidRequestError("it needs a category that two places share and a third lacks")
        self._groups = [*known, *by_label]
        shares = _shares(known, _PHRASE_BOOK_SHARE) + _shares(by_label, 1 - _PHRASE_BOOK_SHARE)
        self._running_shares = list(accumulate(shares))

    def by_kind(self, size: int) -> Question:
        random, group = self._random, self._group()
        question = self._for_group(group, size)
        if question.intent is Intent.PLAIN and group.kind.needs and random.random() < 0.6:
            need = as_typed(random.choice(group.kind.needs), random)
            return question._replace(query=need, language="any")
        return self.worded(self.located(question))

    def with_a_bound(self, size: int) -> Question:
        """Mostly on the number that the intent does not go by, where it changes the answer."""
        random, question = self._random, self._for_group(self._group(), size, 0.6)
        on_rating = {Intent.NEAREST: 0.9, Intent.BEST: 0.05}.get(question.intent, 0.5)
        new = Bound.on_rating if random.random() < on_rating else Bound.on_distance
        bound = new(question.language, random)
        return self.worded(question._replace(bound=bound), bound.purpose, bound.words)

    def with_a_negation(self, size: int) -> Question | None:
        random = self._random
        group = max((self._group() for _ in range(3)), key=_size_of)  # A broad kind has narrower.
        question = self._for_group(group, size)
        count = random.randint(1, max(1, size // 3))
        is_chain = random.random() < 0.3
        found = (
            self._but_a_chain(question, count)
            if is_chain
            else self._but_a_kind(question, group, count)
        )
        if found is None:
            return None
        words, ruled_out, allowed = found
        answers = allowed[: min(size - len(ruled_out), max(1, len(question.answers) - 1))]
        others = question.unrelated[: size - len(answers) - len(ruled_out)]
        question = question._replace(answers=answers, related=ruled_out, unrelated=others)
        return (
            self.worded(question._replace(pattern="negation"), "without", words)
            if answers
            else None
        )

    def _but_a_chain(self, question: Question, count: int) -> _RuledOut:
        first = replace(question.answers[0], name=(name := self._namesakes.chain().name))
        branches = [first, first, *self._namesakes.branches(first, question.language, count)]
        allowed = [each for each in question.answers if name.lower() not in each.name.lower()]
        return name, self._random.sample(branches, count), allowed

    def _but_a_kind(self, question: Question, group: Group, count: int) -> _RuledOut | None:
        """A narrower one, or one of the same family."""
        random = self._random
        pool = random.choice([group.members, group.members, group.related or group.members])
        others = (self._index.narrowest_group(self._places[i]) for i in self.few(pool, 2))
        other = next((each for each in others if each and each is not group), None)
        if other is None or question.language not in other.kind.nouns:
            return None
        members = self.few(group.members, len(question.answers))
        allowed = [self._places[index] for index in members if index not in other.suspected]
        noun = random.choice(other.kind.nouns[question.language])
        return noun, self.some(other.members, count), allowed

    def _for_group(self, group: Group, size: int, least_share: float = 0.4) -> Question:
        """With only the kind's noun for a query."""
        random, spoken = self._random, list(group.kind.nouns)
        [intent] = random.choices(list(_INTENT_SHARES), list(_INTENT_SHARES.values()))
        language = random.choice([spoken[0], *spoken])  # English twice as often as another.
        noun = random.choice(group.kind.nouns[language])
        names_alone = bool(group.named) and random.random() < 0.05
        # Only two answers side by side show what the intent means, so they are in the majority.
        wanted = random.randint(math.ceil(least_share * size), math.ceil(0.7 * size))
        answers = self.some(group.named if names_alone else group.members, wanted)
        close, lure = group.related, random.random()
        if group.lures and not names_alone and lure < 0.15:
            close = group.lures
        elif lure > 0.75 and (alike := self._index.sounding_like(noun, language)):
            members = random.choice(alike).members[:100]
            close = [each for each in members if each not in group.suspected] or close
        related, unrelated = self.others(close, group.suspected, size - len(answers))
        if len(answers) > 1 and random.random() < _ECHO_SHARE:
            # Not the first, whose street may narrow the answers to it alone.
            answers[-1] = _named_after(noun, answers[-1])
        if not names_alone and group.kind.family != "transport" and random.random() < 0.08:
            stop = Place(as_a_sign(noun, answers[0].street, random).strip(), ("bus_stop",))
            unrelated[:1] = [stop][: len(unrelated)]
        hidden = {"categories"} if names_alone else self.maybe("address", 0.4)
        return Question(
            as_spelt(noun, random), intent, language, answers, related, unrelated, hidden
        )

    def _group(self) -> Group:
        return self._random.choices(self._groups, cum_weights=self._running_shares)[0]


def _shares(groups: Sequence[Group], total: float) -> list[float]:
    weights = [math.log(len(each.members)) for each in groups]
    scale = total / (sum(weights) or 1)
    return [scale * weight for weight in weights]


def _size_of(group: Group) -> int:
    return len(group.members)


def _named_after(noun: str, place: Place) -> Place:
    if noun.lower() in place.name.lower():
        return place
    return replace(place, name=f"{noun.capitalize()} {place.name}")
