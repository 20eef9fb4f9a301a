"""A whole search: SQLite finds the candidates, and h2ce orders them. docs/retriever.md explains it.

python client/with_a_retriever.py QUERY [HOST:PORT]
"""

import csv
import math
import re
import sqlite3
import sys
from pathlib import Path
from typing import Any

import h2ce

Place = dict[str, Any]

USER = h2ce.Position(lat=48.137, lon=11.576)
CANDIDATES, RANK_WEIGHT, LOWEST_SCORE = 100, 0.25, 0.1

with Path(__file__).with_name("places.csv").open(encoding="utf-8") as file:
    catalogue: list[Place] = list(csv.DictReader(file))

index = sqlite3.connect(":memory:")
index.execute("CREATE VIRTUAL TABLE places USING fts5(name, categories, address)")
index.executemany("INSERT INTO places VALUES (:Name, :Categories, :Address)", catalogue)


def retrieve(query: str) -> list[Place]:
    """Any word may match, and as a prefix, since the user may still be typing."""
    words = " OR ".join(f'"{word}"*' for word in re.findall(r"\w+", query)) or '""'
    found = index.execute(
        "SELECT rowid FROM places WHERE places MATCH ? ORDER BY rank LIMIT ?", (words, CANDIDATES)
    )
    return [catalogue[row - 1] for (row,) in found]


def search(client: h2ce.Client, query: str) -> list[Place]:
    places = [
        place | {"boost": -RANK_WEIGHT * math.log(rank)}
        for rank, place in enumerate(retrieve(query), 1)
    ]
    try:
        ranking = client.rerank(query, places, USER)
    except h2ce.ServerError as error:
        print(f"Showing the retriever's order: {error}", file=sys.stderr)
        return places
    return [places[result.index] for result in ranking if result.score >= LOWEST_SCORE]


def main(query: str, url: str = "127.0.0.1:8001") -> None:
    with h2ce.Client(url, timeout=2) as client:
        print("\n".join(place["Name"] for place in search(client, query)) or "Nothing found.")


if __name__ == "__main__":
    main(*sys.argv[1:])
