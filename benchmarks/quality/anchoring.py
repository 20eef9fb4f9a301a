"""The ablation's two-stage rows, with the paper's stage 2 and with an anchored one.

python benchmarks/quality/anchoring.py MSRD_FOLDER WORK_FOLDER [DEVICE [BACKBONE]]

Both are trained over one stage 1, in fp32. Run it again to resume.
"""

import sys
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

from ablation import BACKBONE, TOP_KS, Ablation, Row, formats

from h2ce.evaluate.orders import STAGE_1, stage_2_name
from h2ce.models.checkpoint import Model, load_model
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.run import train

RECIPE = Recipe(lora_rank=16, learning_rate=1e-3, order_weight=1, dropout=0, validations=1)
ANCHORS = {"paper": 0.0, "anchored": Recipe.anchor}
ROWS: list[Row] = [
    ("Stage 1", "paper", STAGE_1, None),
    *(
        (f"{variant}, {stage_2_name(k, half)}", variant, stage_2_name(k, half), "Stage 1")
        for variant, k, half in product(ANCHORS, TOP_KS, (False, True))
    ),
]


def main(msrd: str, work: str, device: Any = "cpu", backbone: str = BACKBONE) -> None:
    ablation = Ablation(Path(work), "fp32", device=device)
    ablation.prepare(Path(msrd))

    def trained(name: str, start: Model, recipe: Recipe) -> Model:
        data, validation, folder = (
            Path(work, n) for n in ("train.jsonl", "validation.jsonl", name)
        )
        if not folder.exists():
            summary = train(start, data, folder, recipe, validation, Resources(device=device))
            print(*summary.lines(), sep="\n")
        return load_model(folder)

    start = load_model(backbone, formats()["fused"])
    stage_1 = trained("stage-1", start, replace(RECIPE, pairwise_epochs=0))
    models = {
        name: trained(name, stage_1, replace(RECIPE, epochs=0, anchor=anchor))
        for name, anchor in ANCHORS.items()
    }
    reports = {name: ablation.evaluated(name, model) for name, model in models.items()}
    results = {
        "backbone": backbone,
        "recipe": asdict(RECIPE),
        "queries": reports["paper"]["tables"][0]["requests"],
        "summaries": {name: each.config.training["summary"] for name, each in models.items()},
        "asymmetry": {name: each["asymmetry"] for name, each in reports.items()},
    }
    ablation.publish("anchoring.json", results, ablation.table(ROWS, reports))


if __name__ == "__main__":
    main(*sys.argv[1:])
