"""Train on simulated clicks, with and without the correction, and on the labels behind them.

python benchmarks/quality/clicks.py MSRD_FOLDER WORK_FOLDER [VARIANT...]

With variants, it only trains those, so that several can train at once. Run it again to resume.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from ablation import Ablation, Row
from msrd import Request, write_requests

from h2ce.evaluate.orders import STAGE_1, stage_2_name
from h2ce.models.checkpoint import CONFIG_FILE, load_model
from h2ce.train.recipe import Recipe

PAGES_FOR_A_QUERY, PAGE_SIZE, TOP_K = 2, 20, 5
POSITION_BIAS, STRAY_CLICKS, RATING_NOISE = 1.0, 0.05, 0.3
ON_LABELS = Recipe(
    pairwise_epochs=0.3,
    anchor=0,
    lora_rank=16,
    learning_rate=1e-3,
    order_weight=1,
    dropout=0,
    mixed_precision=True,
    validations=1,
)
BY_PAIRS = replace(ON_LABELS, batch_size=8)
USUAL = replace(BY_PAIRS, order_weight=0, pairwise_epochs=0)
VARIANTS = {  # (what it learns from, its recipe, what it is compared with)
    "clicks as labels": ("clicks-", replace(USUAL, position_bias=0), None),
    "corrected clicks": ("clicks-", USUAL, "clicks as labels"),
    "true labels": ("", ON_LABELS, "corrected clicks"),
    "clicks as labels, by pairs": ("clicks-", replace(BY_PAIRS, position_bias=0), None),
    "corrected clicks, by pairs": ("clicks-", BY_PAIRS, "clicks as labels, by pairs"),
}


def page(request: Request, random: Random) -> Request:
    """A first ranker that goes by rating shows it, to a user who looks less further down."""
    films = sorted(
        request["candidates"], key=lambda film: -random.gauss(film["rating"] or 0, RATING_NOISE)
    )
    shown = []
    for rank, film in enumerate(films[:PAGE_SIZE], 1):
        chance = rank**-POSITION_BIAS * (1 if film["label"] else STRAY_CLICKS)
        unlabelled = {key: value for key, value in film.items() if key != "label"}
        shown.append(unlabelled | {"shown_at": rank, "clicked": random.random() < chance})
    return {"query": request["query"], "candidates": shown}


def main(msrd: str, work: str, *only: str) -> None:
    ablation = Ablation(Path(work, "bf16"), "bf16", top_ks=[TOP_K])
    if not (ablation.work / "clicks-validation.jsonl").exists():
        ablation.prepare(Path(msrd))
        for split in ("train", "validation"):
            random, lines = Random(0), (ablation.work / f"{split}.jsonl").read_text().splitlines()
            pages = (page(json.loads(line), random) for line in lines * PAGES_FOR_A_QUERY)
            write_requests(ablation.work / f"clicks-{split}.jsonl", pages)
    folders = {
        name: ablation.trained(name, "fused", VARIANTS[name][1], VARIANTS[name][0])
        for name in only or VARIANTS
    }
    if only:
        return
    reports = {name: ablation.evaluated(name, load_model(each)) for name, each in folders.items()}
    stage_2 = stage_2_name(TOP_K, False)
    rows: list[Row] = []
    for name, (_, recipe, baseline) in VARIANTS.items():
        rows.append((f"{name}, {STAGE_1}", name, STAGE_1, baseline and f"{baseline}, {STAGE_1}"))
        if recipe.pairwise_epochs:
            rows.append((f"{name}, {stage_2}", name, stage_2, f"{name}, {STAGE_1}"))
    training = json.loads((folders["corrected clicks"] / CONFIG_FILE).read_bytes())["training"]
    results: dict[str, Any] = {"position bias": training["summary"]["position_bias"]}
    ablation.publish("clicks.json", results, ablation.table(rows, reports))


if __name__ == "__main__":
    main(*sys.argv[1:])
