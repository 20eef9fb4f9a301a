"""A small hybrid retriever: words, trigrams and vectors, each leaning to near places."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from places import Place, folded, town_name
from sentence_transformers import SentenceTransformer

from h2ce.api.geo import LatLon, haversine_km

EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_FUSION_CONSTANT = 60
"""The usual one of reciprocal rank fusion."""
_LEAN_TO_NEAR = 0.1
"""A match's score is divided by 1 + this × log(1 + km)."""
_LOCAL_KM = 100

Scores = NDArray[np.float64]


class Retriever:
    def __init__(self, places: Sequence[Place], vectors_file: Path) -> None:
        """The places' vectors are kept in the file, since they take a minute to compute."""
        self._places = places
        self._index = sqlite3.connect(":memory:")
        rows = [_searched_fields(place) for place in places]
        for table, tokenizer in ("words", "unicode61"), ("trigrams", "trigram"):
            columns = f"name, categories, address, tokenize={tokenizer}"
            self._index.execute(f"create virtual table {table} using fts5({columns})")
            self._index.executemany(f"insert into {table} values (?, ?, ?)", rows)
        if not vectors_file.exists():
            np.save(vectors_file, _embed([f"{name}, {kinds}" for name, kinds, _ in rows]))
        self._vectors = np.load(vectors_file)

    def search(self, query: str, position: LatLon, count: int) -> list[Place]:
        words = folded(query).split()
        trigrams = {word[at : at + 3] for word in words for at in range(len(word) - 2)}
        matches = [
            self._bm25("words", [*(f'"{word}"' for word in words[:-1]), f'"{words[-1]}"*']),
            self._bm25("trigrams", [f'"{trigram}"' for trigram in sorted(trigrams)]),
            self._vectors @ _embed([query])[0],
        ]
        fused = defaultdict[int, float](float)
        nearness = self._nearness(query, position)
        for scores in (each * nearness for each in matches):
            best = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores > 0))]
            for rank, index in enumerate(best.tolist(), 1):
                fused[index] += 1 / (_FUSION_CONSTANT + rank)
        return [self._places[index] for index in sorted(fused, key=lambda at: -fused[at])[:count]]

    def _nearness(self, query: str, position: LatLon) -> Scores:
        """Far places are left out, unless the query names their town. Then they count as near."""
        km = np.array([haversine_km(position, place.point) for place in self._places])
        is_named = [folded(town_name(place.town)) in folded(query) for place in self._places]
        lean = 1 / (1 + _LEAN_TO_NEAR * np.log1p(km))
        return np.where(km < _LOCAL_KM, lean, is_named)

    def _bm25(self, table: str, terms: Sequence[str]) -> Scores:
        scores = np.zeros(len(self._places))
        search = f"select rowid - 1, -bm25({table}, 2, 2, 1) from {table} where {table} match ?"
        for index, score in self._index.execute(search, [" OR ".join(terms) or '""']):
            scores[index] = score
        return scores


def _searched_fields(place: Place) -> tuple[str, ...]:
    """Other names are searched too, as they would be in any geocoder."""
    fields = place.fields
    others = [value for key, value in place.tags.items() if "name" in key or key == "brand"]
    names = " ".join(dict.fromkeys([fields["name"], *others]))
    return tuple(map(folded, [names, " ".join(fields["categories"]), fields["address"]]))


def _embed(texts: list[str]) -> Scores:
    return np.asarray(_embedder().encode(texts, normalize_embeddings=True), np.float64)


@cache
def _embedder() -> SentenceTransformer:
    return SentenceTransformer(EMBEDDER, device="cpu")
