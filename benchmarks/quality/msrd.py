"""The Movie Search Ranking Dataset, as labelled requests. docs/development.md has the layout.

`python benchmarks/quality/msrd.py MSRD_FOLDER OUTPUT` writes a seeded sample of dev, in which
each film is a `name`.
"""

import csv
import gzip
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any

Request = dict[str, Any]
SAMPLED = 200
_KEPT = "id", "title", "genres", "director", "actors", "rating", "votes"


def read_split(folder: Path, split: str) -> list[Request]:
    with gzip.open(folder / "films.jsonl.gz") as lines:
        films = {film["id"]: {key: film[key] for key in _KEPT} for film in map(json.loads, lines)}
    requests: dict[str, Request] = {}
    with gzip.open(folder / f"{split}.tsv.gz", "rt", encoding="utf-8") as lines:
        for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            blank: Request = {"id": row["query_id"], "query": row["query"], "candidates": []}
            request = requests.setdefault(row["query_id"], blank)
            request["candidates"].append(films[row["doc_id"]] | {"label": int(row["grade"])})
    return list(requests.values())


def as_text(request: Request, key: str) -> Request:
    """Each film as one string under `key`: its title, genres, director and first three actors."""

    def text(film: dict[str, Any]) -> str:
        genres, actors = ", ".join(film["genres"]), ", ".join(film["actors"][:3])
        return "; ".join([film["title"], genres, film["director"] or "", actors])

    films = [{"id": f["id"], key: text(f), "label": f["label"]} for f in request["candidates"]]
    return request | {"candidates": films}


def write_requests(path: Path, requests: Iterable[Request]) -> Path:
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


if __name__ == "__main__":
    sample = Random(0).sample(read_split(Path(sys.argv[1]), "dev"), SAMPLED)
    write_requests(Path(sys.argv[2]), (as_text(request, "name") for request in sample))
