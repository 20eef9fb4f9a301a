"""Build the retrieved workload: what a hybrid retriever returns for queries as people type them.

    python benchmarks/retrieved/build.py data/places work

It writes `guide.jsonl` and `final.jsonl`, of 100 places a request from four towns, and
`boulder-guide.jsonl` and `boulder-final.jsonl`, of 1,000. Choose settings on a guide half, and
publish figures from a final half. The first requests of a file are a sample of all its kinds.
"""

import json
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from places import Place, boulder, four_towns
from questions import ASKED_FROM_AFAR, Question, drawn, written
from retriever import Retriever

Request = dict[str, Any]


def main(data: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    places, questions = four_towns(data), written()
    asked = [each for each in questions if each.town != "boulder" for _ in range(2)]
    _write(work, "", places, [*asked, *drawn(places)], 100)
    asked = [each for each in questions if each.town == "boulder" for _ in range(2)]
    _write(work, "boulder-", boulder(data), asked, 1000)


def _write(
    work: Path, prefix: str, places: Sequence[Place], questions: Sequence[Question], size: int
) -> None:
    retriever = Retriever(places, work / f"{prefix}vectors.npy")
    requests = list(_requests(questions, places, retriever, size))
    for half in "guide", "final":
        own = _every_kind_first([each for each in requests if each["half"] == half])
        (work / f"{prefix}{half}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in own))
        print(f"{prefix}{half}.jsonl: {len(own)} requests")


def _requests(
    questions: Sequence[Question], places: Sequence[Place], retriever: Retriever, size: int
) -> Iterator[Request]:
    times: Counter[Question] = Counter()
    for question in questions:
        times[question] += 1
        name = f"{question.kind}/{question.town}/{question.query}/{times[question]}"
        draw, is_afar = random.Random(name), question.kind in ASKED_FROM_AFAR
        # Users stand where places are: within about 100 m of one.
        beside = draw.choice([each for each in places if (each.town != question.town) == is_afar])
        lat, lon = (round(degrees + draw.uniform(-0.001, 0.001), 5) for degrees in beside.point)
        labels = question.labels(places, (lat, lon))
        found = retriever.search(question.query, (lat, lon), size)
        yield {
            "id": name,
            "kind": question.kind,
            "half": question.half,
            "query": question.query,
            "position": {"lat": lat, "lon": lon},
            "candidates": [p.fields | {"label": labels.get(p.fields["id"], 0)} for p in found],
        }


def _every_kind_first(requests: list[Request]) -> list[Request]:
    """Shuffled so that any number from the start holds each kind in about its true share."""
    random.Random(0).shuffle(requests)
    sizes, seen = Counter(each["kind"] for each in requests), Counter[str]()

    def turn(request: Request) -> float:
        seen[request["kind"]] += 1
        return (seen[request["kind"]] - 0.5) / sizes[request["kind"]]

    return sorted(requests, key=turn)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
