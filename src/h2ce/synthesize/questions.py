"""Draw a query, with places that answer it and the lookalikes that a retriever would add."""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from random import Random

from msgspec.structs import replace

from h2ce.synthesize.book import ATTRIBUTES, LANGUAGES, Kind, Need
from h2ce.synthesize.by_kind import KindAsker
from h2ce.synthesize.by_name import NameAsker
from h2ce.synthesize.categories import Respelling
from h2ce.synthesize.index import PlaceIndex
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Grade, Intent

_RESPELT_SHARE, _UNANSWERED_SHARE = 0.2, 0.03


class Questions:
    """Draws from one catalogue, so that a request's places all belong to one region."""

    def __init__(
        self, places: Sequence[Place], random: Random, kinds: Sequence[Kind], needs: Sequence[Need]
    ) -> None:
        self._index, self._random = PlaceIndex(places, kinds), random
        self._namesakes = Namesakes(self._index, random)
        self._kinds = by = KindAsker(self._index, self._namesakes, random, needs)
        names = NameAsker(self._index, self._namesakes, random)
        self._shares: dict[Callable[[int], Question | None], float] = {
            by.by_kind: 16,
            by.by_need: 19,
            by.by_kind_in_a_town: 5,
            by.by_misspelt_kind: 4,
            by.by_half_typed_kind: 3,
            by.with_an_attribute: 4,
            by.with_a_bound: 8,
            by.with_a_negation: 4,
            names.by_name: 5,
            names.by_half_typed_name: 9,
            names.by_mistyped_name: 8,
            names.by_abbreviation: 2.5,
            names.by_other_name: 2,
            names.by_keyword: 4,
            names.by_chain: 4,
            names.by_sight: 3,
            names.by_address: 3,
        }

    def draw(self, size: int) -> Question:
        random, question = self._random, None
        # Where every place has the name, as in one chain's catalogue, none is a wrong answer.
        while not (question and any(grade < Grade.LOOSE for grade, _ in question.places)):
            [way] = random.choices(list(self._shares), list(self._shares.values()))
            if question := way(size):
                if random.random() < _UNANSWERED_SHARE:
                    question.places = [each for each in question.places if each[0] < Grade.LOOSE]
                    question.pattern = "nothing"
                self._fill(question, size)
        for change in self._changes(question):
            question.places = [(grade, change(place)) for grade, place in question.places]
        return question

    def _fill(self, question: Question, size: int) -> None:
        """Mostly with what looks like the query, and then with any other places."""
        random, places = self._random, self._index.places
        del question.places[size:]
        room, taken = size - len(question.places), {place for _, place in question.places}

        def is_wrong(index: int) -> bool:
            return question.is_wrong(index, places[index])

        found = self._index.retriever.search(question.query, 6 * size) if room else []
        alike = list(islice(filter(is_wrong, found), 2 * room))
        alike = random.sample(alike, min(len(alike), room - (random.random() < 0.3 * bool(room))))
        anywhere = random.sample(range(len(places)), min(len(places), 3 * size))
        for index in chain(alike, filter(is_wrong, anywhere)):
            if len(question.places) == size:
                break
            if (place := places[index]) not in taken:
                taken.add(place)
                question.add(
                    Grade.WRONG, [place.moved_to(question.town) if question.town else place]
                )

    def _changes(self, question: Question) -> list[Callable[[Place], Place]]:
        """How this request's catalogue differs from others, in ways that change no answer."""
        random, changes = self._random, list[Callable[[Place], Place]]()
        if not question.town and random.random() < 0.55:
            [town, *_] = self._kinds.town()
            changes.append(lambda place: place.moved_to(town))
        elif question.pattern in ("goods", "dishes", "chain", "name", "within", "negation"):
            question.hidden |= self._kinds.maybe("address", 0.6)
        if random.random() < 0.3 or any(question.pattern in each for each in ATTRIBUTES):
            # "Vegan" would answer a query for "vegetarian".
            asked = f"{question.pattern} {question.query.lower()}"
            unasked = [each for each in ATTRIBUTES if each[0][:3] not in asked]
            changes.append(lambda place: self._with_extras(place, unasked))
        if random.random() < _RESPELT_SHARE:
            may_rename = question.intent is not Intent.NAME and not question.pattern
            language = question.language if question.language in LANGUAGES else "en"
            changes.append(Respelling(self._index, language, may_rename, random))
        return changes

    def _with_extras(self, place: Place, attributes: list[tuple[str, ...]]) -> Place:
        """Or a model would take any place with attributes or other names for a right one."""
        random = self._random
        drawn = random.sample(attributes, min(len(attributes), random.choice([0, 0, 1, 1, 2, 3])))
        offered = list(dict.fromkeys([*place.attributes, *map(random.choice, drawn)]))
        random.shuffle(offered)
        aliases = (self._namesakes.chain().name,) if random.random() < 0.2 else ()
        return replace(place, attributes=tuple(offered), other_names=aliases + place.other_names)
