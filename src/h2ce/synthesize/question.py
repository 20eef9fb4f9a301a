"""A query with its places, before they are given distances and ratings."""

from collections.abc import Sequence
from typing import NamedTuple

from h2ce.synthesize.bounds import Bound
from h2ce.synthesize.places import Place
from h2ce.synthesize.rules import Intent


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
    bound: Bound | None = None
    pattern: str = ""
    """Where the places follow one: `chain`, `sight` or `negation`."""
