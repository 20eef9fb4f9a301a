"""Find the places that look like a query, as a search engine's fuzzy match does."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from h2ce.synthesize.places import Place
from h2ce.synthesize.spelling import folded

_RAREST_TRIGRAMS = 16
"""Of a query. The others say little, and have the longest lists."""


class Retriever:
    def __init__(self, places: Sequence[Place]) -> None:
        holders: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        for index, place in enumerate(places):
            for trigram in _trigrams(" ".join([*place.names, *place.labels[:2], place.street])):
                holders[trigram].append(index)
        self._holders = {trigram: np.asarray(own) for trigram, own in holders.items()}
        self._count = len(places)

    def search(self, query: str, count: int) -> list[int]:
        """Indices in the catalogue, from the best. A rare trigram counts for more."""
        known = sorted(_trigrams(query) & self._holders.keys())
        lists = sorted((self._holders[each] for each in known), key=len)[:_RAREST_TRIGRAMS]
        if not lists:
            return []
        sizes = np.array([len(each) for each in lists])
        found, positions = np.unique(np.concatenate(lists), return_inverse=True)
        scores = np.bincount(positions, np.repeat(np.log1p(self._count / sizes), sizes))
        best: list[int] = found[np.argsort(-scores, kind="stable")[:count]].tolist()
        return best


def _trigrams(text: str) -> set[str]:
    spaced = f" {folded(text)} "
    return {spaced[at : at + 3] for at in range(len(spaced) - 2)}
