"""Runs and labels as the files that trec_eval reads."""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from urllib.parse import quote

import ir_measures

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.labels import LabelledRequest
from h2ce.data.files.requests import Request
from h2ce.evaluate.metrics import Scored
from h2ce.terminal.progress import console

QRELS_FILE = "labels.qrels"


class TrecFiles:
    def __init__(self, requests: Sequence[LabelledRequest], kept: Sequence[int]) -> None:
        """Requests are named before any is left out, so that every run of a file agrees."""
        given = [each.request for each in requests]
        names = _names([request.id for request in given]) or list(
            starmap(_by_content, enumerate(given))
        )
        self._queries = [names[index] for index in kept]
        self._candidates = [
            _names([each.get("id") for each in candidates])
            or list(map(str, range(len(candidates))))
            for candidates in (given[index].candidates for index in kept)
        ]

    @staticmethod
    def name_of(run: str) -> str:
        return "-".join(re.findall(r"\w+", run.replace("=", "").lower())) + ".run"

    def write(
        self, folder: Path, graded: Sequence[Sequence[int]], runs: Mapping[str, Sequence[Scored]]
    ) -> None:
        with (folder / QRELS_FILE).open("w") as file:
            for query, names, grades in zip(self._queries, self._candidates, graded, strict=True):
                file.writelines(f"{query} 0 {n} {g}\n" for n, g in zip(names, grades, strict=True))
        for title, run in runs.items():
            path = folder / self.name_of(title)
            with path.open("w") as file:
                for query, names, (order, scores) in zip(
                    self._queries, self._candidates, run, strict=True
                ):
                    written: dict[float, int] = {}  # Ties stay ties.
                    for rank, index in enumerate(order, 1):
                        tie = scores[index] if scores else index
                        score = written.setdefault(tie, len(order) + 1 - rank)
                        file.write(f"{query} Q0 {names[index]} {rank} {score} {path.stem}\n")

    def read(self, path: Path) -> list[Scored]:
        """A run over the same requests."""
        scored: dict[str, dict[str, float]] = defaultdict(dict)
        try:
            with path.open(encoding="utf-8-sig") as file:
                for line in ir_measures.read_trec_run(file):
                    scored[line.query_id][line.doc_id] = line.score
        except ValueError:
            raise InvalidRequestError(
                f"{path} is not a TREC run: each line must be `QUERY Q0 CANDIDATE RANK SCORE TAG`"
            ) from None
        run = []
        for query, names in zip(self._queries, self._candidates, strict=True):
            scores = scored.get(query)
            if not scores or not scores.keys() <= set(names):
                cause = "ranks other candidates for" if scores else "lacks"
                raise InvalidRequestError(f"{path} {cause} request {query}, so cannot be compared")
            ranked = sorted(scores, key=lambda name: (scores[name], name), reverse=True)
            order = [names.index(name) for name in ranked]
            run.append(Scored(order, [scores.get(name, -math.inf) for name in names]))
        if sum(len(each.order) for each in run) < sum(map(len, self._candidates)):
            console.print(f"{path} leaves some candidates unranked, and they count as not found")
        return run


def _names(ids: Sequence[object]) -> list[str] | None:
    """The ids, with spaces and the like percent-encoded, unless any is missing or repeated."""
    names = [
        quote(str(each), safe="/:", errors="replace") for each in ids if each not in (None, "")
    ]
    return names if len(set(names)) == len(ids) else None


def _by_content(place: int, request: Request) -> str:
    """With a checksum of the query, so that a run of another file does not pass for this one's."""
    return f"{place}-{zlib.crc32(ascii(request.query).encode()):08x}"
