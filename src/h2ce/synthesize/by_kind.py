"""Queries for a kind of place: by its noun or by a need, and plain or with a condition."""

import math
from collections.abc import Sequence
from itertools import accumulate
from random import Random

from msgspec.structs import replace

from h2ce.api.errors import InvalidRequestError
from h2ce.synthesize.asking import Asker
from h2ce.synthesize.book import ATTRIBUTES, Need, kinds_of, wording
from h2ce.synthesize.bounds import Bound
from h2ce.synthesize.index import Group, PlaceIndex
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Grade, Intent
from h2ce.synthesize.spelling import as_a_sign, as_typed, half_typed, mistyped

_INTENT_SHARES = {Intent.NEAREST: 0.33, Intent.BEST: 0.27, Intent.PLAIN: 0.4}
_PHRASE_BOOK_SHARE = 0.88


class KindAsker(Asker):
    def __init__(
        self, index: PlaceIndex, namesakes: Namesakes, random: Random, needs: Sequence[Need]
    ) -> None:
        super().__init__(index, namesakes, random)
        known, by_label = [*index.in_phrase_book.values()], index.by_label
        if not known and not by_label:
            raise InvalidRequestError("it needs a category that two places share and a third lacks")
        self._groups, self._called = [*known, *by_label], index.in_phrase_book
        shares = _shares(known, _PHRASE_BOOK_SHARE) + _shares(by_label, 1 - _PHRASE_BOOK_SHARE)
        self._running_shares = list(accumulate(shares))
        self._needs = [need for need in needs if self._called.keys() & need.kinds]

    def by_kind(self, size: int) -> Question:
        question = self._for_group(self._group(), size)
        if (street := question.places[0][1].street) and self._random.random() < 0.06:
            question.demote(Grade.RELATED, lambda place: place.street != street)
            words = wording(question.language, "on_street", self._random)
            question.query, question.hidden = words.format(question.query, street), set()
        return self.worded(question)

    def by_kind_in_a_town(self, size: int) -> Question:
        return self.in_a_town(self._for_group(self._group(), size, 0.5))

    def by_misspelt_kind(self, size: int) -> Question:
        question = self._for_group(self._group(), size, 0.15, self._intent(0.7))
        question.query, question.pattern = mistyped(question.query, self._random), "misspelt_kind"
        return self.worded(question)

    def by_half_typed_kind(self, size: int) -> Question:
        question = self._for_group(self._group(), size, 0.15, Intent.PLAIN)
        typed = half_typed(question.query, self._random).lower()
        question.spare(lambda place: place.has_words(typed, unfinished=True))
        question.query, question.pattern = typed, "half_typed_kind"
        return question

    def by_need(self, size: int) -> Question | None:
        if not self._needs:
            return None
        random, need = self._random, self._random.choice(self._needs)
        first, second = (
            [self._called[name] for name in names if name in self._called]
            for names in (need.kinds, need.second_best)
        )
        group, text = random.choice(first), need.text
        is_a_thing = need.purpose in ("goods", "dishes")
        intent = self._intent(0.8) if is_a_thing else Intent.PLAIN
        question = self._asking(text, intent, need.language, group, size, 0.1, first + second)
        if second and random.random() < 0.6:
            question.add(Grade.LOOSE, self.some(random.choice(second).members, 1 + size // 10))
        question.pattern = need.purpose or "need"
        question.query = mistyped(text, random) if random.random() < 0.04 else text
        if intent is not Intent.PLAIN:
            return self.worded(question)
        if need.purpose and random.random() < 0.45:
            question.query = wording(need.language, need.purpose, random).format(text)
        question.query = as_typed(question.query, random)
        return question

    def with_an_attribute(self, size: int) -> Question:
        random, group = self._random, self._broad_group()
        question = self._for_group(group, size, 0.5, self._intent(0.7))
        spellings, wordings = random.choice([*ATTRIBUTES.items(), *list(ATTRIBUTES.items())[:11]])
        question.spare(lambda place: bool(place.attributes))
        is_alone = random.random() < 0.12
        for at, (grade, place) in enumerate(question.places):
            has_it = not at or (random.random() < 0.3 and (grade >= Grade.LOOSE or not is_alone))
            offered = (random.choice(spellings),) * has_it
            grade = grade if has_it else min(grade, Grade.PARTIAL)
            question.places[at] = grade, replace(place, attributes=offered)
        words = random.choice(wordings[question.language]).format(question.query)
        question.query, question.pattern = spellings[0] if is_alone else words, spellings[0]
        return self.worded(question)

    def with_a_bound(self, size: int) -> Question:
        """Mostly on the number that the intent does not go by, where it changes the answer."""
        random, question = self._random, self._for_group(self._group(), size, 0.6, self._intent(-1))
        on_rating = {Intent.NEAREST: 0.9, Intent.BEST: 0.05}.get(question.intent, 0.5)
        new = Bound.on_rating if random.random() < on_rating else Bound.on_distance
        question.bound = bound = new(question.language, random)
        question.pattern = bound.purpose
        return self.worded(question, bound.purpose, bound.words)

    def with_a_negation(self, size: int) -> Question | None:
        """It rules out a chain, a narrower kind, or one of the same family."""
        random, group, count = self._random, self._broad_group(), self.share(size, 0.1, 0.35)
        question = self._for_group(group, size)
        if random.random() < 0.3:
            first = replace(question.places[0][1], name=(words := self._namesakes.chain().name))
            branches = [first, first, *self._namesakes.branches(first, question.language, count)]
            ruled_out = random.sample(branches, count)
            allowed = [each for each in question.graded(Grade.RIGHT) if not each.has_words(words)]
        else:
            [example] = self.some(random.choice([group.members, group.family or group.members]), 1)
            other = self._index.narrowest_group(example)
            if other is None or other is group or question.language not in other.kind.nouns:
                return None
            words = random.choice(other.kind.nouns[question.language])
            ruled_out = self.some(other.members, count)
            members = random.sample(group.members, min(len(group.members), size))
            allowed = self.some([i for i in members if i not in other.suspected], count + 1)
        question.places, question.pattern = [], "negation"
        question.add(Grade.RIGHT, allowed[: size - count])
        question.add(Grade.RELATED, ruled_out)
        return self.worded(question, "without", words) if allowed else None

    def _for_group(
        self, group: Group, size: int, least_share: float = 0.25, intent: Intent | None = None
    ) -> Question:
        """With only the kind's noun for a query."""
        random, intent = self._random, intent or self._intent(0)
        language = spoken if (spoken := self.language()) in group.kind.nouns else "en"
        noun = random.choice(group.kind.nouns[language])
        question = self._asking(noun, intent, language, group, size, least_share, [group])
        # A bar will do for "pub", but not as well as a pub does.
        if intent is Intent.PLAIN and noun in question.places[0][1].labels:
            question.demote(Grade.LOOSE, lambda place: not place.has_words(noun))
        return question

    def _asking(
        self,
        words: str,
        intent: Intent,
        language: str,
        group: Group,
        size: int,
        least_share: float,
        fitting: list[Group],
    ) -> Question:
        """Places of the group answer, and none of any fitting group is called wrong."""

        def is_wrong(index: int, place: Place) -> bool:
            return not (any(index in each.suspected for each in fitting) or place.has_words(words))

        random, family = self._random, group.family
        question = Question(words, intent, language, [], is_wrong)
        answers = self.some(group.members, self.share(size, least_share, least_share + 0.25))
        question.add(Grade.RIGHT, [self._maybe_named_after(words, group, p) for p in answers])
        drawn = random.sample(family, min(len(family), size))
        related = [index for index in drawn if is_wrong(index, self._places[index])]
        question.add(Grade.RELATED, self.some(related, self.share(size, 0.1, 0.4)))
        if random.random() < 0.45:
            question.add(Grade.WRONG, self._lure(words, group, question))
        return question

    def _maybe_named_after(self, words: str, group: Group, place: Place) -> Place:
        """Its name, in any language, may then be all that tells it from a broader kind."""
        random = self._random
        if random.random() > 0.16:
            return place
        if words.count(" ") > 1 or random.random() < 0.4:
            words = random.choice(random.choice(list(group.kind.nouns.values())))
        place = replace(place, name=as_a_sign(words, self._namesakes.chain().name, random))
        broadest = [group.kind, *kinds_of(group.kind.name)][-1]
        is_vague = broadest.breadth() > group.kind.breadth() and random.random() < 0.6
        return replace(place, categories=(broadest.name,)) if is_vague else place

    def _lure(self, words: str, group: Group, question: Question) -> list[Place]:
        """Of another family, with the words in its name or its street, as a Park Hotel has."""
        random, index = self._random, self._random.randrange(len(self._places))
        family = self._index.family_of(place := self._places[index])
        if family in (None, group.kind.family) or not question.is_wrong(index, place):
            return []
        word = max(words.split(), key=len) if words.count(" ") > 1 else words
        street = as_a_sign(word, place.street.rpartition(" ")[2] or "Street", random)
        named = replace(place, name=as_a_sign(word, place.name, random))
        stop = Place(street, ("bus_stop",)) if group.kind.family != "transport" else named
        return [random.choice([named, named, stop, replace(place, address=street)])]

    def _intent(self, more_plain: float) -> Intent:
        """A negative amount makes plain queries rarer."""
        shares = _INTENT_SHARES | {Intent.PLAIN: _INTENT_SHARES[Intent.PLAIN] * 8**more_plain}
        return self._random.choices(list(shares), list(shares.values()))[0]

    def _group(self) -> Group:
        return self._random.choices(self._groups, cum_weights=self._running_shares)[0]

    def _broad_group(self) -> Group:
        return max((self._group() for _ in range(4)), key=lambda each: len(each.members))


def _shares(groups: Sequence[Group], total: float) -> list[float]:
    """A common kind is asked for more often, though not in proportion."""
    weights = [math.sqrt(len(each.members)) for each in groups]
    scale = total / (sum(weights) or 1)
    return [scale * weight for weight in weights]
