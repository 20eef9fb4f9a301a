"""What a format makes of each candidate, in a form that `==` can compare."""

from typing import NamedTuple


class Seen(NamedTuple):
    text: str
    numbers: list
    is_cut: bool


def each_candidate(rendered):
    numbers = [list(map(tuple, each)) for each in rendered.numbers.tolist()]
    return list(map(Seen, rendered.texts, numbers, rendered.is_cut.tolist()))
