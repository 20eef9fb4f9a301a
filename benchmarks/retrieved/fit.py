"""Try each anchor on an exported model, and fit its screen's share. Give it guide halves only.

python benchmarks/retrieved/fit.py REPOSITORY guide.jsonl REQUESTS cases.jsonl

It uses the first so many retrieved requests. An anchor must hold on the starter's own cases too,
since only those have ratings, bounds and negation.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scoring import Scoring

from h2ce.data.judgements import Judgements
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.layout import Stage
from h2ce.train.fitting import fit_screen
from h2ce.train.held_out import HeldOut

ANCHORS, TOP_K, REQUESTS_FOR_STAGE_2 = (0, 1, 2, 4, 8, 16), 6, 60


def main(repository: str, guide: str, first: str, cases: str) -> None:
    scoring = Scoring(Path(repository))
    for requests in scoring.read(Path(guide), REQUESTS_FOR_STAGE_2), scoring.read(Path(cases)):
        runs = {f"anchor {w}": scoring.run(requests, Plan(TOP_K), anchor=w) for w in ANCHORS}
        print(f"{len(requests)} requests, at K = {TOP_K}:")
        for name, run in ({"stage 1": scoring.run(requests, Plan(0))} | runs).items():
            print(f"  {name}:", *(f"{key} {own.mean():.1f};" for key, own in run.measures.items()))

    retrieved = scoring.read(Path(guide), int(first))
    layout = replace(scoring.layout, stages=(Stage.SCREEN, Stage.POINTWISE))
    labels = [Judgements(np.array(r.labels, float), np.ones(len(r.labels))) for r in retrieved]
    held_out = HeldOut(layout, scoring.engines, [each.tokens for each in retrieved], labels)
    print(fit_screen(held_out, None, layout.cost(Stage.SCREEN), max_loss=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
