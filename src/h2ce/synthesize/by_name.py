"""Queries for a place by its name, by a word of it, for a chain, and for a sight."""

from random import Random

from msgspec.structs import replace

from h2ce.synthesize.asking import Asker
from h2ce.synthesize.index import PlaceIndex, words_of
from h2ce.synthesize.keywords import KeywordIndex
from h2ce.synthesize.lookalikes import Lookalikes
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Intent
from h2ce.synthesize.wording import (
    as_remembered,
    as_spelt,
    as_typed,
    kind_in_phrase_book,
)

_SURPLUS_WORD_SHARE = 0.35
"""Of requests by keywords. With no place that has every word, the one with most must win."""
_LOOKALIKE_SHARE = 0.5
"""Of a named place's near misses."""


class NameAsker(Asker):
    def __init__(self, index: PlaceIndex, namesakes: Namesakes, random: Random) -> None:
        super().__init__(index, namesakes, random)
        self._keywords = KeywordIndex(index.places, index.kind_words, random)
        self._lookalikes = Lookalikes((place.name for place in index.places), random)

    def by_name(self, size: int) -> Question:
        place = self._random.choice(self._places)
        question = self._for_name(
            [place], as_remembered(place.name, self._random), size, self.language()
        )
        hidden = self.maybe("categories", 0.2) | self.maybe("address", 0.4)
        return self.worded(self.located(question._replace(hidden=hidden)))

    def by_keywords(self, size: int) -> Question | None:
        random = self._random
        keywords = self._keywords.of(random.randrange(len(self._places)))
        if keywords is None:
            return None
        query, barred = keywords.text, {*keywords.matches, *keywords.partial_matches}
        if random.random() < _SURPLUS_WORD_SHARE:
            query, also_asked_for = self._keywords.misremembered(keywords)
            barred |= also_asked_for
        answers = self.some(keywords.matches, random.randint(1, size // 2))
        partial = self.some(keywords.partial_matches, random.randint(0, size // 2))
        alike = [i for i in self.few(self._index.like(answers[0]), size) if i not in barred]
        related, unrelated = self.others(alike, barred, size - len(answers) - len(partial))
        query, hidden = as_typed(as_spelt(query, random), random), self.maybe("categories", 0.3)
        return Question(query, Intent.NAME, "any", answers, related, unrelated, hidden, partial)

    def by_chain(self, size: int) -> Question:
        """The first answers are the branches with longer names."""
        random, language, first = self._random, self.language(), self._namesakes.chain()
        count = random.randint(min(2, size - 1), max(1, size - 1) if size < 4 else size * 2 // 3)
        longer = self._namesakes.branches(first, language, random.randint(1, (count + 1) // 2))
        bare = [
            replace(first, address=random.choice(self._places).address)
            for _ in range(count - len(longer))
        ]
        question = self._for_name([*longer, *bare], first.name, size, language, first)
        intent = Intent.NEAREST if random.random() < 0.2 else Intent.NAME
        return self.worded(question._replace(intent=intent, pattern="chain"))

    def by_sight(self, size: int) -> Question | None:
        """Or for one of the places that are named after it."""
        if not self._namesakes.sights:
            return None
        random, language, sight = self._random, self.language(), self._namesakes.sight()
        around = self._namesakes.named_after(sight, language, random.randint(size // 2, size - 1))
        question = self._for_name([sight], sight.name, size - len(around), language)
        question = question._replace(
            partial_matches=[*around, *question.partial_matches], pattern="sight"
        )
        kind = kind_in_phrase_book(around[-1].labels[0])
        if kind is None or random.random() > 0.3:
            return self.worded(question)
        answers = [each for each in around if kind.categories.fullmatch(each.labels[0])]
        elsewhere = [
            replace(each, categories=answers[0].categories) for each in question.unrelated[:1]
        ]
        rest = [each for each in around if each not in answers]
        question = question._replace(
            query=random.choice(kind.nouns[language]),
            answers=answers,
            partial_matches=elsewhere,
            related=[sight, *rest, *question.related],
            unrelated=question.unrelated[1:],
        )
        return self.worded(question, "beside", sight.name)

    def _for_name(
        self, answers: list[Place], name: str, size: int, language: str, place: Place | None = None
    ) -> Question:
        """With only the name for a query. `place` is the one that lookalikes take after."""
        random, index, place = self._random, self._index, place or answers[0]
        alike = self.few(index.like(place), size)
        sharing = index.sharing_a_word(place)
        # A place whose name holds every word of the query cannot be called a wrong answer.
        namesakes = index.with_words_of(name) if words_of(name) else sharing
        pool = random.choice([alike, self.few(sorted(sharing), size) or alike])
        close = [i for i in pool if i not in namesakes and self._places[i].name != place.name]
        related, unrelated = self.others(close, sharing | {*alike}, size - len(answers), 0.65)
        unrelated = [each for each in unrelated if each.name != place.name]
        related = [self._maybe_disguised(other, place, name) for other in related]
        partial = [other for other in related if _has_half_of(name, other)]
        related = [other for other in related if other not in partial]
        subject, hidden = as_spelt(name, random), self.maybe("address", 0.4)
        return Question(
            subject, Intent.NAME, language, answers, related, unrelated, hidden, partial
        )

    def _maybe_disguised(self, other: Place, wanted: Place, asked_as: str) -> Place:
        """The other place, or a lookalike of the wanted one at its address."""
        is_disguised = self._random.random() < _LOOKALIKE_SHARE
        if is_disguised and (name := self._lookalikes.of(wanted.name, asked_as)):
            return replace(other, name=name, categories=wanted.categories)
        return other


def _has_half_of(name: str, place: Place) -> bool:
    asked = words_of(name)
    return bool(asked) and 2 * len(asked & words_of(place.name)) >= len(asked)
