"""What every way of asking needs: places drawn from the catalogue, and the query's wording."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from h2ce.synthesize.book import LANGUAGES, TOWNS, wording
from h2ce.synthesize.index import PlaceIndex
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Grade, Intent
from h2ce.synthesize.spelling import as_a_sign, as_typed

_TERSE_SHARE = 0.6
"""Of queries that are typed into a search box. The others are as if spoken to an assistant."""


class Asker:
    def __init__(self, index: PlaceIndex, namesakes: Namesakes, random: Random) -> None:
        self._index, self._places = index, index.places
        self._namesakes, self._random = namesakes, random
        self._towns = [[town] for town in sorted({place.town for place in self._places} - {""})]

    def worded(self, question: Question, *condition: str) -> Question:
        """Around its query so far. A condition is a list of the phrase book, and its words."""
        random, language, query = self._random, question.language, question.query
        is_terse = random.random() < _TERSE_SHARE
        if not (question.intent is Intent.NAME and (condition or is_terse)):
            tries = 4 if condition or is_terse else 1
            query = wording(language, question.intent, random, tries).format(query)
        if condition:
            query = wording(language, condition[0], random).format(query, condition[1])
        if not is_terse and random.random() < 0.3:
            query = wording(language, "extras", random).format(query)
        question.query = as_typed(query, random)
        return question

    def in_a_town(self, question: Question) -> Question:
        """Half of its right places are in another town, where some are named after this one."""
        random, (town, *other_names), [home, *_] = self._random, self.town(), self.town()
        asked, places = random.choice([town, *other_names]), []
        for at, (grade, place) in enumerate(question.places):
            if home == town or not at % 2:
                places.append((grade, place.moved_to(town)))
                continue
            if (chance := random.random()) < 0.12 and question.intent is not Intent.NAME:
                place = replace(place, name=as_a_sign(asked, place.name, random))
            elif chance > 0.92:
                place = replace(place, address=f"{asked} {place.street.rpartition(' ')[2] or 'St'}")
            places.append((min(grade, Grade.RELATED), place.moved_to(home)))
        words = wording(question.language, "in_town", random).format(question.query, asked)
        question.query, question.places, question.town = words, places, town
        question.pattern, question.hidden = "town", question.hidden - {"address"}
        question.intent = Intent.PLAIN if question.intent is Intent.NEAREST else question.intent
        return self.worded(question)

    def town(self) -> list[str]:
        """Its names. A catalogue of one town could not show that the town matters."""
        is_own = self._random.random() < min(0.4, len(self._towns) / 100)
        return self._random.choice(self._towns if is_own else TOWNS)

    def maybe(self, key: str, chance: float) -> set[str]:
        return {key} if self._random.random() < chance else set()

    def language(self) -> str:
        return self._random.choice([LANGUAGES[0], LANGUAGES[0], *LANGUAGES])

    def share(self, size: int, low: float, high: float) -> int:
        return max(1, round(size * self._random.uniform(low, high)))

    def some(self, pool: Sequence[int], count: int) -> list[Place]:
        return [self._places[i] for i in self._random.sample(pool, min(count, len(pool)))]
