"""Judge the models that recipe.py made by what the simulated users truly prefer.

    python benchmarks/clicks_in_a_city/judging.py WORKLOAD WORK PAGES...

New users each get all 100 retrieved places ranked, and a place's gain is its chance of a click.
Every third user asks a query that no training log holds. The trees learn from the same log, and
rerank the places that `starter` put first. It writes results/clicks_in_a_city.json.
"""

import json
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from crowd import Crowd, Visit, is_never_logged
from recipe import STEPS_FILE

from h2ce.data.files.labels import LabelledRequest, read_labelled
from h2ce.data.files.reading import Reading
from h2ce.data.files.requests import Request
from h2ce.data.judgements import Judgements
from h2ce.engines.torch import frozen_engine
from h2ce.evaluate.metrics import Order, grades, ndcg, paired_difference
from h2ce.evaluate.tree import TreeRanker
from h2ce.models.attention import GridAttention
from h2ce.models.checkpoint import CONFIG_FILE, Model, load_model
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.sequences import Sequences

USERS, RERANKED_BY_TREES = 210, 30
RESULTS = Path(__file__).parents[1] / "results/clicks_in_a_city.json"


class Stage1:
    """A model's logits for the trees. A text recurs with other numbers, and is encoded once."""

    def __init__(self, model: Model, file: Path) -> None:
        self._tokenize, self._scorer = model.tokenizer, model.scorer(Stage.POINTWISE)
        self._head, self._file = self._scorer.head, file
        self._vectors: dict[bytes, Floats] = (
            pickle.loads(file.read_bytes()) if file.exists() else {}
        )

    @torch.no_grad()
    def __call__(self, requests: list[LabelledRequest]) -> list[list[float]]:
        every = Sequences.concatenate(
            [self._tokenize(r.request.encoded()).sequences for r in requests]
        )
        texts = [ids.tobytes() for ids in np.split(every.token_ids, every.lengths.cumsum()[:-1])]
        new = {text: index for index, text in enumerate(texts) if text not in self._vectors}
        indices = np.array(sorted(new.values(), key=every.lengths.__getitem__), int)
        for start in range(0, len(indices), 32):
            batch = GridBatch.of(every.take(own := indices[start : start + 32]))
            *tokens, grid, visible, cells, _ = map(torch.from_numpy, batch)
            vectors = self._scorer.encoder(*tokens, GridAttention(grid, visible, cells)).numpy()
            self._vectors |= zip((texts[index] for index in own), vectors, strict=True)
        self._file.write_bytes(pickle.dumps(self._vectors))
        logits: list[list[float]] = []
        ends = np.cumsum([len(each.request.candidates) for each in requests])
        for start, end in zip([0, *ends], ends, strict=False):
            pooled = torch.from_numpy(np.array([self._vectors[text] for text in texts[start:end]]))
            logits.append(self._head(pooled, torch.from_numpy(every.numbers[start:end])).tolist())
        return logits


def as_served(model: Model, users: list[LabelledRequest]) -> list[Order]:
    cpu, layout = torch.device("cpu"), model.layout
    pipeline = Pipeline(
        layout, {s: frozen_engine(model.scorer(s), cpu, False) for s in layout.stages}
    )
    tokens = (model.tokenizer(each.request.encoded()) for each in users)
    return [pipeline(each, Plan.of(layout.cascade)).order.tolist() for each in tokens]


def new_users(crowd: Crowd) -> list[LabelledRequest]:
    pools = [[r for r in crowd.requests if is_never_logged(r) == new] for new in (True, False)]
    visits: list[Visit] = []
    for number in range(USERS):
        visits += crowd.visits(1, f"judge {number}", pools[number % 3 > 0])
    return [
        LabelledRequest(
            "",
            Request(query, places, None, position),
            Judgements(np.array(chances), np.ones(len(places))),
        )
        for query, position, places, chances in visits
    ]


def _with_only(user: LabelledRequest, chosen: Order) -> LabelledRequest:
    candidates = [user.request.candidates[index] for index in chosen]
    return user._replace(request=msgspec.structs.replace(user.request, candidates=candidates))


def main(workload: Path, work: Path, *sizes: str) -> None:
    users, starter = new_users(Crowd(workload)), load_model("starter")
    stage_1 = Stage1(starter, work / "vectors.pickle")
    graded = grades([each.labels for each in users])
    # A mean of nDCG would count a search with no right place as much as any other.
    weights = np.array(
        [np.sort(each.labels)[:-6:-1] @ (1 / np.log2(np.arange(2, 7))) for each in users]
    )

    def kept(name: str, rank: Callable[[], list[Order]]) -> Any:
        if not (file := work / f"{name}.json").exists():
            file.write_text(json.dumps(rank()))
        return json.loads(file.read_text())

    of_starter = kept("starter", partial(as_served, starter, users))
    shortlists = [order[:RERANKED_BY_TREES] for order in of_starter]

    def of_trees(folder: Path) -> list[Order]:
        reading = Reading(places=folder / "places.csv").for_format(starter.config.format)
        log = read_labelled(folder / "train.ndjson", None, reading).requests
        taught = [each for each in log if each.judgements.has_order]
        trees = TreeRanker(starter.config.format, taught, stage_1(taught))
        asked = list(map(_with_only, users, shortlists))
        orders = zip(shortlists, map(trees.order, asked, stage_1(asked)), strict=True)
        return [[shortlist[index] for index in order] for shortlist, order in orders]

    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for size in sizes:
        folder = work / size
        orders = {
            "retriever": [range(len(each.labels)) for each in users],
            "starter": of_starter,
            "trees": kept(f"{size}/trees", partial(of_trees, folder)),
            "quick": kept(f"{size}/quick", partial(as_served, load_model(folder / "quick"), users)),
        }
        runs = {name: ndcg(5, graded, own) for name, own in orders.items()}
        config = json.loads((folder / "quick" / CONFIG_FILE).read_text())
        results[size] = {
            "nDCG@5": {
                name: round(np.average(own, weights=weights), 1) for name, own in runs.items()
            },
            "gain of quick": {
                f"on {rival}{label}": str(
                    paired_difference(runs["quick"][some], runs[rival][some], weights[some])
                )
                for rival in ("starter", "trees")
                for label, some in (("", slice(None)), (", new queries", slice(0, None, 3)))
            },
            "bias": config["training"]["summary"]["position_bias"],
            "cascade": config["cascade"],
            "steps": json.loads((folder / STEPS_FILE).read_text()),
        }
        RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
