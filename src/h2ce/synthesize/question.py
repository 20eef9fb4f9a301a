"""A query with its graded places, before they are given distances and ratings."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field

from h2ce.synthesize.bounds import Bound
from h2ce.synthesize.places import Place
from h2ce.synthesize.rules import Grade, Intent


@dataclass
class Question:
    query: str
    intent: Intent
    language: str
    places: list[tuple[Grade, Place]]
    """The first is right. Where there are too many, the last are left out."""
    is_wrong: Callable[[int, Place], bool]
    """Whether the catalogue's place of that index is surely not what was asked for."""
    pattern: str = ""
    hidden: Set[str] = field(default_factory=set)
    """Fields to leave out, as some catalogues do."""
    bound: Bound | None = None
    town: str = ""
    """The one that the query names, as addresses write it."""

    def add(self, grade: Grade, places: list[Place]) -> None:
        self.places += [(grade, place) for place in places]

    def demote(self, grade: Grade, applies: Callable[[Place], bool]) -> None:
        self.places = [(min(own, grade) if applies(p) else own, p) for own, p in self.places]

    def spare(self, applies: Callable[[Place], bool]) -> None:
        """Such a place may have been meant too, so it is not to be among the wrong ones."""
        is_wrong = self.is_wrong
        self.is_wrong = lambda index, place: is_wrong(index, place) and not applies(place)
        self.places = [(own, p) for own, p in self.places if own >= Grade.LOOSE or not applies(p)]

    def graded(self, grade: Grade) -> list[Place]:
        return [place for own, place in self.places if own is grade]
