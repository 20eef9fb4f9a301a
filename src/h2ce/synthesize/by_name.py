"""Queries for a place by its name, however it is typed; for a chain, a sight and an address."""

import re
from collections.abc import Callable
from random import Random

from msgspec.structs import replace

from h2ce.synthesize import spelling
from h2ce.synthesize.asking import Asker
from h2ce.synthesize.book import kinds_of
from h2ce.synthesize.index import PlaceIndex, words_of
from h2ce.synthesize.lookalikes import Lookalikes
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Grade, Intent
from h2ce.synthesize.spelling import as_a_sign, folded

_NUMBER = re.compile(r"\b\d+\b")


class NameAsker(Asker):
    def __init__(self, index: PlaceIndex, namesakes: Namesakes, random: Random) -> None:
        super().__init__(index, namesakes, random)
        self._lookalikes = Lookalikes((place.name for place in index.places), random)
        self._shortened = [p for p in self._places if self._abbreviated(p.name) != p.name]

    def by_name(self, size: int) -> Question:
        """Now and then without its first or last word, or with its words in another order."""
        random, place = self._random, self._place()
        if len(words := place.name.split()) > 2 and random.random() < 0.35:
            del words[random.choice([0, -1, 1])]
        if len(words) > 1 and random.random() < 0.08:
            words.append(words.pop(0))
        question = self._for_name([place], " ".join(words), size, "name")
        if random.random() < 0.3:
            question.query = spelling.run_together(question.query, random) or question.query
        return self.worded(question)

    def by_half_typed_name(self, size: int) -> Question:
        place = self._place()
        typed = spelling.half_typed(self._random.choice(place.names), self._random)
        question = self._for_name([place], typed, size, "half_typed_name")
        question.query = spelling.as_typed(typed, self._random)
        return question

    def by_mistyped_name(self, size: int) -> Question:
        return self._respelt(self._place(), spelling.mistyped, size, "mistyped_name")

    def by_abbreviation(self, size: int) -> Question | None:
        """By its initials, or with short forms in either the query or the name."""
        random, place = self._random, self._place()
        if len(spelling.initials(place.name, random)) > 2:
            return self._respelt(place, spelling.initials, size, "abbreviation")
        if not self._shortened:
            return None
        place = random.choice(self._shortened)
        if random.random() < 0.7:
            return self._respelt(place, spelling.abbreviated, size, "abbreviation")
        short = replace(place, name=self._abbreviated(place.name))
        return self.worded(self._for_name([short], place.name, size, "abbreviation"))

    def by_other_name(self, size: int) -> Question:
        """Few catalogues have enough, so a place's own name may be made its other one."""
        random, place = self._random, self._place()
        if not place.other_names:
            [other] = self.some(self._index.like(place), 1)
            short = spelling.initials(place.name, random)
            alias = short if len(short) > 2 and random.random() < 0.3 else place.name
            place = replace(other, other_names=(alias,))
        asked = random.choice(place.other_names)
        return self.worded(self._for_name([place], asked, size, "other_name"))

    def by_keyword(self, size: int) -> Question | None:
        """A telling word or two of the name, and perhaps the place's kind in any language."""
        random, place, language = self._random, self._place(), self.language()
        own = [word for word in place.name.split() if words_of(word) - self._index.kind_words]
        if not own:
            return None
        words = " ".join(own[random.randrange(len(own)) :][: random.choice([1, 2, 3])])
        if random.random() < 0.5:
            return self.worded(self._for_name([place], words, size, "keyword"))
        query = as_a_sign(self._index.noun_for(place.labels[0], language, random), words, random)
        question = self._for_name([place], words, size, "keyword", language)
        question.demote(Grade.PARTIAL, lambda other: other.labels[0] not in place.labels)
        question.query = query
        return self.worded(question)

    def by_chain(self, size: int) -> Question:
        """The first answers are the branches with longer names."""
        random, language, first = self._random, self.language(), self._namesakes.chain()
        count = min(size - 1, self.share(size, 0.25, 0.65))
        longer = self._namesakes.branches(first, language, random.randint(1, (count + 1) // 2))
        bare = [replace(first, address=self._place().address) for _ in range(count - len(longer))]
        question = self._for_name([*longer, *bare], first.name, size, "chain", language, first)
        if random.random() < 0.35:
            return self.in_a_town(question)
        question.intent = Intent.NEAREST if random.random() < 0.25 else Intent.NAME
        return self.worded(question)

    def by_sight(self, size: int) -> Question:
        """Among its parts and what is named after it, or for one of those."""
        random, language, sight = self._random, self.language(), self._namesakes.sight()
        around = self._namesakes.named_after(sight, language, self.share(size, 0.3, 0.7))
        question = self._for_name([sight], sight.name, size, "sight", language)
        question.places[1:1] = [(Grade.PARTIAL, each) for each in around]
        if not (kinds := kinds_of(around[-1].labels[0])) or random.random() > 0.3:
            return self.worded(question)
        answers = [each for each in around if kinds[0].categories.fullmatch(each.labels[0])]
        question.query, question.places = random.choice(kinds[0].nouns[language]), []
        question.add(Grade.RIGHT, answers)
        question.add(Grade.PARTIAL, [replace(self._place(), categories=answers[0].categories)])
        question.add(Grade.RELATED, [sight, *(each for each in around if each not in answers)])
        return self.worded(question, "beside", sight.name)

    def by_address(self, size: int) -> Question | None:
        """A street, or one house in it."""
        random, place = self._random, self._place()
        line, street = (place.address or "").partition(",")[0], place.street
        if not (street and street in line and (number := _NUMBER.search(line))):
            return None
        asks_for_house = random.random() < 0.6
        query = as_a_sign(number[0], street, random) if asks_for_house else street
        query = self._abbreviated(query) if random.random() < 0.3 else query

        def is_wrong(_: int, other: Place) -> bool:
            return other.street != street and not other.has_words(street)

        question = Question(query, Intent.NAME, "en", [(Grade.RIGHT, place)], is_wrong, "address")
        for _ in range(self.share(size, 0.2, 0.5)):
            house = _NUMBER.sub(str(int(number[0][:6]) + random.randint(1, 99)), line, 1)
            neighbour = replace(self._place(), address=house)
            question.add(Grade.PARTIAL if asks_for_house else Grade.RIGHT, [neighbour])
        if elsewhere := self._lookalikes.of(line, street):
            question.add(Grade.RELATED, [replace(self._place(), address=elsewhere)])
        return self.worded(question)

    def _respelt(
        self, place: Place, respell: Callable[[str, Random], str], size: int, pattern: str
    ) -> Question:
        typed = respell(place.name, self._random) or place.name
        question = self._for_name([place], place.name, size, pattern)
        question.spare(lambda other: other.has_words(typed))
        question.query = typed
        return self.worded(question)

    def _for_name(
        self,
        answers: list[Place],
        asked: str,
        size: int,
        pattern: str,
        language: str = "",
        model: Place | None = None,
    ) -> Question:
        """With only the words for a query. `model` is the place that lookalikes take after."""
        random, model = self._random, model or answers[0]

        def grade(place: Place) -> Grade:
            return grade_by_name(asked, place, model, pattern == "half_typed_name")

        def is_wrong(_: int, place: Place) -> bool:
            return grade(place) <= Grade.RELATED

        question = Question(asked, Intent.NAME, language or self.language(), [], is_wrong, pattern)
        question.add(Grade.RIGHT, answers)
        found = self._index.retriever.search(asked, size)
        rivals = self.some(found, self.share(size, 0.2, 0.55))
        for other in self.some(self._index.like(model), self.share(size, 0.1, 0.35)):
            disguise = self._lookalikes.of(model.name, asked) if random.random() < 0.65 else None
            rivals.append(replace(other, name=disguise) if disguise else other)
        random.shuffle(rivals)
        question.places += [(grade(each), each) for each in rivals if each not in answers]
        question.hidden = self.maybe("categories", 0.1 * (pattern not in ("keyword", "sight")))
        return question

    def _place(self) -> Place:
        return self._random.choice(self._places)

    def _abbreviated(self, text: str) -> str:
        return spelling.abbreviated(text, self._random)


def grade_by_name(asked: str, place: Place, wanted: Place, unfinished: bool) -> Grade:
    """For a place that a retriever found beside the one that is wanted."""
    text, is_alike = folded(asked), place.labels[0] in wanted.labels
    for name in map(folded, place.names):
        if name == text or name.startswith(text if unfinished else text + " "):
            return Grade.RIGHT if unfinished or is_alike or name == text else Grade.LOOSE
    if place.has_words(asked, unfinished):
        return Grade.LOOSE
    if (words := words_of(asked)) and 2 * len(words & words_of(place.name)) >= len(words):
        return Grade.PARTIAL
    return Grade.RELATED if is_alike else Grade.WRONG
