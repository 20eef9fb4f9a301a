"""How often a right place comes first, by kind of query, and what a threshold on the score does.

python benchmarks/starter/behind_a_retriever.py REPOSITORY REQUESTS
"""

import json
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from h2ce import Reranker

THRESHOLDS = 0.05, 0.1, 0.2, 0.3, 0.4, 0.5


class Outcome(NamedTuple):
    kind: str
    has_an_answer: bool
    retriever_is_right: bool
    is_right: bool
    score: float


def outcome(reranker: Reranker, request: dict[str, Any]) -> Outcome:
    places = request["candidates"]
    winner = reranker.rerank(request["query"], places, position=request["position"])[0]
    right = [place["label"] > 0 for place in places]
    return Outcome(request["kind"], any(right), right[0], right[winner.index], winner.score)


def main(repository: Path, requests: Path) -> None:
    reranker, lines = Reranker(repository), requests.read_text("utf-8").splitlines()
    outcomes = [outcome(reranker, json.loads(line)) for line in lines]
    answered = [each for each in outcomes if each.has_an_answer]
    print("kind | requests | the retriever's order | the model's")
    for kind, count in [*Counter(each.kind for each in answered).most_common(), ("all", 0)]:
        own = [each for each in answered if kind in (each.kind, "all")]
        before, after = fmean(o.retriever_is_right for o in own), fmean(o.is_right for o in own)
        print(f"{kind} | {count or len(own)} | {before:.1%} | {after:.1%}")

    right = [each.score for each in answered if each.is_right]
    wrong = [each.score for each in answered if not each.is_right]
    nothing = [each.score for each in outcomes if not each.has_an_answer]
    print(f"threshold | hidden of {len(right)} right winners | shown of {len(wrong)} wrong", end="")
    print(f" | shown of {len(nothing)} that have no right place")
    for threshold in THRESHOLDS:
        shown = [fmean(score >= threshold for score in own) for own in (right, wrong, nothing)]
        print(f"{threshold} | {1 - shown[0]:.1%} | {shown[1]:.1%} | {shown[2]:.1%}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
