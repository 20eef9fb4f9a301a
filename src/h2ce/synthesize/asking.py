"""What every way of asking needs: places drawn from the catalogue, and the query's wording."""

from collections.abc import Container, Sequence
from itertools import chain, islice
from random import Random

from h2ce.synthesize.index import PlaceIndex
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.wording import (
    LANGUAGES,
    word_query,
    wording,
)

_RELATED_SHARE = 0.5


class Asker:
    def __init__(self, index: PlaceIndex, namesakes: Namesakes, random: Random) -> None:
        self._index, self._places = index, index.places
        self._namesakes, self._random = namesakes, random

    def worded(self, bare: Question, *condition: str) -> Question:
        """From a question whose query is only its subject: a noun, or a name."""
        query = word_query(bare.intent, bare.language, bare.query, self._random, *condition)
        return bare._replace(query=query)

    def located(self, question: Question) -> Question:
        """Now and then with a street, which narrows the answers, or with the town of them all."""
        random, answers = self._random, question.answers
        street, towns = answers[0].street, {place.town for place in answers} - {""}
        if street and random.random() < 0.06:
            on_street = wording(question.language, "on_street", random)
            return question._replace(
                query=on_street.format(question.query, street),
                answers=[place for place in answers if place.street == street],
                related=question.related + [place for place in answers if place.street != street],
                hidden=question.hidden - {"address"},
            )
        if len(towns) == 1 and random.random() < 0.1:
            in_town = wording(question.language, "in_town", random)
            return question._replace(query=in_town.format(question.query, *towns))
        return question

    def maybe(self, key: str, chance: float) -> set[str]:
        return {key} if self._random.random() < chance else set()

    def language(self) -> str:
        return self._random.choice([LANGUAGES[0], *LANGUAGES])

    def few(self, pool: Sequence[int], size: int) -> list[int]:
        """Enough for a request of that size, however large the catalogue."""
        return self._random.sample(pool, min(len(pool), 4 * size))

    def some(self, pool: Sequence[int], count: int) -> list[Place]:
        return [self._places[i] for i in self._random.sample(pool, min(count, len(pool)))]

    def others(
        self,
        related: Sequence[int],
        barred: Container[int],
        count: int,
        related_share: float = _RELATED_SHARE,
    ) -> tuple[list[Place], list[Place]]:
        """At most `count` places: some of the related ones, and others that are not barred."""
        everyone, avoided = range(len(self._places)), set(related)
        # In a small catalogue, few of those drawn may be allowed, and few in all.
        drawn = chain(self.few(everyone, count), everyone)
        allowed = (i for i in drawn if i not in barred and i not in avoided)
        rest = list(dict.fromkeys(islice(allowed, 2 * count)))
        wanted = sum(self._random.random() < related_share for _ in range(count))
        close = self.some(related, max(wanted, count - len(rest)))
        return close, [self._places[index] for index in rest[: count - len(close)]]
