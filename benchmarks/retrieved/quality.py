"""How well an exported model ranks labelled requests, and what its cascade and its anchor change.

The logits are kept beside the repository, so a second run, or another cascade, costs little.
"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scoring import Judged, Run, Scoring, measured

from h2ce.evaluate.metrics import paired_difference
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.layout import Stage

GROUPS = {
    "rare names": {"name", "half_typed_name", "mistyped_name", "accents"},
    "other languages": {"other_language", "other_script"},
}
BOOST_FOR_A_LOG_RANK = -0.25
UNSCREENED, STAGE_1 = "cascade without its screen", "stage 1 on all"

Table = dict[str, dict[str, dict[str, Any]]]
"""By group of requests, and then by run."""


def cascade_table(scoring: Scoring, requests: list[Judged]) -> Table:
    plan = Plan.of(scoring.layout.cascade)
    as_given = [list(range(len(each.labels))) for each in requests]
    runs = {
        "retriever": Run(measured(requests, as_given), 0),
        STAGE_1: scoring.run(requests, Plan(0)),
        UNSCREENED: scoring.run(requests, plan._replace(screen=None)),
    }
    if plan.screen:
        runs["screen alone"] = scoring.screen_alone(requests)
        runs["cascade"] = scoring.run(requests, plan)
        runs["cascade with boosts"] = scoring.run(list(map(_boosted, requests)), plan)
    return _table(requests, runs, UNSCREENED)


def stage_2_table(scoring: Scoring, requests: list[Judged]) -> Table:
    runs = {
        STAGE_1: scoring.run(requests, Plan(0)),
        "cascade": scoring.run(requests, Plan.of(scoring.layout.cascade)),
    }
    for top_k in 6, 10:
        for anchor in 0, scoring.layout.anchor:
            name = f"exact, K={top_k}, anchor {anchor:g}"
            runs[name] = scoring.run(requests, Plan(top_k), anchor=anchor)
    return _table(requests, runs, STAGE_1)


def _boosted(request: Judged) -> Judged:
    """By the retriever's rank."""
    ranks = np.arange(1, len(request.labels) + 1)
    boosts = (BOOST_FOR_A_LOG_RANK * np.log(ranks)).astype(np.float32)
    return request._replace(tokens=request.tokens._replace(boosts=boosts))


def _table(requests: list[Judged], runs: Mapping[str, Run], baseline: str) -> Table:
    """Changes are from the baseline, with 95% intervals. Single kinds have too few for those."""
    kinds = sorted({each.kind for each in requests})
    table: Table = {}
    for group, own in ({"all": {*kinds}} | GROUPS | {kind: {kind} for kind in kinds}).items():
        members = [index for index, each in enumerate(requests) if each.kind in own]
        for name, run in runs.items() if members else ():
            row = table.setdefault(group, {})[name] = {"requests": len(members)}
            row |= {"work": round(run.work, 3)} if group == "all" else {}
            for measure, values in run.measures.items():
                row[measure] = round(values[members].mean(), 1)
                if group not in kinds and name != baseline:
                    before = runs[baseline].measures[measure][members]
                    row[f"{measure} change"] = str(paired_difference(values[members], before))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("requests", type=Path)
    parser.add_argument("output", type=Path, help="every figure, as JSON")
    parser.add_argument("--first", type=int, help="use only so many of the requests")
    parser.add_argument("--exact", type=int, help="and so many for the paper's stage 2")
    options = parser.parse_args()

    scoring = Scoring(options.repository)
    tables = {"cascade": cascade_table(scoring, scoring.read(options.requests, options.first))}
    if Stage.PAIRWISE in scoring.layout.stages:
        tables["stage 2"] = stage_2_table(scoring, scoring.read(options.requests, options.exact))
    options.output.write_text(json.dumps(tables) + "\n")
    for table in tables.values():
        for group in table.keys() & {"all", *GROUPS}:
            print(group, *(f"  {run}: {row}" for run, row in table[group].items()), sep="\n")


if __name__ == "__main__":
    main()
