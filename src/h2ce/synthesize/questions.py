"""Draw a query, with places that answer it, that come close, and that are unrelated."""

from collections.abc import Callable, Sequence
from random import Random

from h2ce.synthesize.by_kind import KindAsker
from h2ce.synthesize.by_name import NameAsker
from h2ce.synthesize.categories import Respelling
from h2ce.synthesize.index import PlaceIndex
from h2ce.synthesize.namesakes import Namesakes
from h2ce.synthesize.places import Place
from h2ce.synthesize.question import Question
from h2ce.synthesize.rules import Intent
from h2ce.synthesize.wording import (
    KINDS,
    LANGUAGES,
    Kind,
)

_RESPELT_SHARE = 0.3


class Questions:
    """Draws from one catalogue, so that a request's addresses all belong to one region."""

    def __init__(
        self, places: Sequence[Place], random: Random, kinds: Sequence[Kind] = KINDS
    ) -> None:
        self._index, self._random = PlaceIndex(places, kinds), random
        sources = self._index, Namesakes(self._index, random), random
        self._kinds, names = KindAsker(*sources), NameAsker(*sources)
        self._shares: dict[Callable[[int], Question | None], int] = {
            self._kinds.by_kind: 43,
            self._kinds.with_a_bound: 19,
            self._kinds.with_a_negation: 11,
            names.by_name: 9,
            names.by_keywords: 8,
            names.by_chain: 5,
            names.by_sight: 5,
        }

    def draw(self, size: int) -> Question:
        [way] = self._random.choices(list(self._shares), list(self._shares.values()))
        question = way(size)
        # Where every place has that name, as in one chain's catalogue, none is a wrong answer.
        if not (question and (question.partial_matches or question.related or question.unrelated)):
            question = self._kinds.by_kind(size)
        return self._respelt(question) if self._random.random() < _RESPELT_SHARE else question

    def _respelt(self, question: Question) -> Question:
        """Names stay as they are wherever the query may go by one."""
        may_rename = question.intent is not Intent.NAME and not question.pattern
        language = question.language if question.language in LANGUAGES else self._kinds.language()
        respelt = Respelling(self._index, language, may_rename, self._random)
        return question._replace(
            answers=list(map(respelt, question.answers)),
            related=list(map(respelt, question.related)),
            unrelated=list(map(respelt, question.unrelated)),
            partial_matches=list(map(respelt, question.partial_matches)),
        )
