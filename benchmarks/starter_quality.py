"""How often each stage of a model puts a best-labelled place first, by intent.

python benchmarks/starter_quality.py REQUESTS [MODEL]
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from h2ce import Reranker

BACKBONE = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


def main(path: str, model: str = "starter") -> None:
    backbone, trained = Reranker(BACKBONE, "h2ce"), Reranker(model)
    hits: dict[str, list[list[bool]]] = defaultdict(list)
    for request in map(json.loads, Path(path).read_bytes().splitlines()):
        query, places = request["query"], request["candidates"]
        ranking = trained.rerank(query, places)
        firsts = (
            backbone.rerank(query, places)[0],
            max(ranking, key=lambda result: result.pointwise),
            ranking[0],
        )
        best = max(place["label"] for place in places)
        hits[request["intent"]].append([places[first.index]["label"] == best for first in firsts])

    print("| Intent | Requests | Backbone | Stage 1 | Both stages |\n|---|---|---|---|---|")
    for intent, rows in sorted(hits.items()):
        shares = " | ".join(f"{mean(column):.0%}" for column in zip(*rows, strict=True))
        print(f"| {intent} | {len(rows)} | {shares} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
