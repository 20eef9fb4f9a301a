"""The paper's ablation on people's labels. Run it again to resume.

python benchmarks/quality/ablation.py MSRD_FOLDER WORK_FOLDER [PRECISION]

PRECISION is bf16, for a processor that has it, or fp32.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

import msgspec
from msrd import read_split, write_requests

from h2ce import Reranker
from h2ce.api.target import DeviceKind, EngineName, Precision, Target
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.reading import Reading
from h2ce.evaluate.metrics import Values, grades, ndcg, paired_difference
from h2ce.evaluate.orders import INPUT_ORDER, STAGE_1, TREES, stage_2_name
from h2ce.evaluate.run import Evaluation, Settings
from h2ce.evaluate.trec import TrecFiles
from h2ce.export.run import export
from h2ce.models.checkpoint import CONFIG_FILE, Model, load_model
from h2ce.pipeline.formats.schema import Format, NumberField, load_format
from h2ce.train.recipe import Recipe
from h2ce.train.run import train

BACKBONE = "cross-encoder/ms-marco-MiniLM-L6-v2"
TRAINED_ON, VALIDATED_ON, TRIAL_SHARE = 3000, 250, 0.2
TRIED = {"learning_rate": (3e-4, 1e-3), "order_weight": (0.0, 1.0)}
TOP_KS = 3, 5, 10
Row = tuple[str, str, str, str | None]
"""A title, a variant, one of its runs, and the title of the row that it is compared with."""
ROWS: list[Row] = [
    ("Input order", "zero-shot", INPUT_ORDER, None),
    ("Zero-shot", "zero-shot", STAGE_1, None),
    ("Trees", "trees", TREES, "Zero-shot"),
    ("Text only", "text", STAGE_1, "Zero-shot"),
    ("Text with bucket words", "words", STAGE_1, "Text only"),
    ("Scalar fusion", "scalar", STAGE_1, "Text with bucket words"),
    ("Latent fusion", "latent", STAGE_1, "Trees"),
    ("Latent fusion", "latent", STAGE_1, "Text only"),
    ("Latent fusion", "latent", STAGE_1, "Text with bucket words"),
    ("Latent fusion", "latent", STAGE_1, "Scalar fusion"),
    *(
        (f"Two stages, {stage_2_name(k, half)}", "latent", stage_2_name(k, half), "Latent fusion")
        for k, half in product(TOP_KS, (False, True))
    ),
]


def formats() -> dict[str, Format]:
    """The declared format, then with its numbers only as channels, only as words, or absent."""
    fused = load_format(Path(__file__).with_name("msrd.toml"))
    numbers = [field for field in fused.fields if isinstance(field, NumberField)]
    text = tuple(field for field in fused.fields if field not in numbers)
    words = tuple(msgspec.structs.replace(field, transform=None) for field in numbers)
    unworded = tuple(msgspec.structs.replace(field, buckets=()) for field in numbers)
    return {
        "fused": fused,
        "numbers": msgspec.structs.replace(fused, fields=text + unworded),
        "words": msgspec.structs.replace(fused, fields=text + words),
        "text": msgspec.structs.replace(fused, fields=text),
    }


AS_FILMS = Reading().for_format(formats()["fused"])


@dataclass(frozen=True)
class Ablation:
    work: Path
    precision: Precision
    top_ks: Sequence[int] = TOP_KS
    device: DeviceKind = "cpu"

    def prepare(self, msrd: Path) -> None:
        """Settings and steps are chosen on a part of train that no variant learns from."""
        self.work.mkdir(parents=True, exist_ok=True)
        drawn = Random(0).sample(read_split(msrd, "train"), TRAINED_ON + VALIDATED_ON)
        write_requests(self.work / "train.jsonl", drawn[:TRAINED_ON])
        write_requests(self.work / "validation.jsonl", drawn[TRAINED_ON:])
        write_requests(self.work / "dev.jsonl", read_split(msrd, "dev"))

    def chosen_recipe(self) -> tuple[Recipe, dict[str, float]]:
        """Tried on the text-only variant, so that the choice cannot favour fusion."""
        base = Recipe(
            pairwise_epochs=0,
            lora_rank=16,
            dropout=0,
            mixed_precision=self.precision == "bf16",
            validations=1,
        )
        scores = {}
        for rate, weight in product(*TRIED.values()):
            recipe = replace(base, learning_rate=rate, order_weight=weight)
            folder = self.trained(
                f"trial-{rate}-{weight}", "text", replace(recipe, epochs=TRIAL_SHARE)
            )
            summary = json.loads((folder / CONFIG_FILE).read_bytes())["training"]["summary"]
            scores[recipe] = max(summary["stages"]["pointwise"]["validations"].values())
        tried = {f"{r.learning_rate}, {r.order_weight}": score for r, score in scores.items()}
        return max(scores, key=scores.__getitem__), tried

    def trained(self, name: str, format: str, recipe: Recipe, prefix: str = "") -> Path:
        if not (folder := self.work / name).exists():
            data, validation = (self.work / f"{prefix}{s}.jsonl" for s in ("train", "validation"))
            print(*train(backbone(format), data, folder, recipe, validation).lines(), sep="\n")
        return folder

    def evaluated(self, name: str, model: Model, tree: Path | None = None) -> Any:
        """Dev is ranked once for each variant, by its export."""
        runs, repository = self.work / "runs" / name, self.work / "repository"
        if not (saved := runs / "report.json").exists():
            exact = replace(model, config=msgspec.structs.replace(model.config, cascade=None))
            engine: EngineName = "openvino" if self.device == "cpu" else "torch"
            export(exact, repository, Target.chosen(engine, self.precision, self.device))
            settings = Settings(self.top_ks, tree=tree)
            evaluation = Evaluation(self.work / "dev.jsonl", settings, AS_FILMS)
            report = evaluation.run(Reranker(repository), runs)
            saved.write_bytes(msgspec.json.encode(report))
        return json.loads(saved.read_bytes())

    def table(self, wanted: Sequence[Row], reports: dict[str, Any]) -> list[dict[str, Any]]:
        labelled = read_labelled(self.work / "dev.jsonl", reading=AS_FILMS)
        dev = [each for each in labelled.requests if any(each.labels)]
        files, graded = TrecFiles(dev, range(len(dev))), grades([each.labels for each in dev])
        by_query: dict[str, Values] = {}
        rows = []
        for title, variant, run, baseline in wanted:
            path = self.work / "runs" / variant / files.name_of(run)
            own = by_query[title] = ndcg(5, graded, [each.order for each in files.read(path)])
            [row] = (each for each in reports[variant]["tables"][0]["rows"] if each["run"] == run)
            interval = paired_difference(own, 0 * own)
            rows.append(
                {"variant": title, "interval": f"{interval.low:.1f} to {interval.high:.1f}"}
                | {name: round(value, 2) for name, value in row["measures"].items()}
                | {"against": baseline}
                | {"gain": baseline and str(paired_difference(own, by_query[baseline]))}
            )
        return rows

    def publish(self, name: str, results: dict[str, Any], rows: list[dict[str, Any]]) -> None:
        (self.work / name).write_text(json.dumps(results | {"rows": rows}, indent=1) + "\n")
        for row in rows:
            print("|", " | ".join(str(cell or "") for cell in row.values()), "|")


def backbone(format: str) -> Model:
    return load_model(BACKBONE, formats()[format])


def main(msrd: str, work: str, precision: Any = "bf16") -> None:
    ablation = Ablation(Path(work, precision), precision)
    ablation.prepare(Path(msrd))
    recipe, tried = ablation.chosen_recipe()
    variants = {
        "latent": ("fused", replace(recipe, pairwise_epochs=1, anchor=0)),
        "text": ("text", recipe),
        "words": ("words", recipe),
        "scalar": ("fused", replace(recipe, fusion="scalar")),
    }
    folders = {name: ablation.trained(name, *variant) for name, variant in variants.items()}
    reports = {"zero-shot": ablation.evaluated("zero-shot", backbone("text"))}
    reports["trees"] = ablation.evaluated(
        "trees", backbone("numbers"), ablation.work / "train.jsonl"
    )
    reports |= {name: ablation.evaluated(name, load_model(each)) for name, each in folders.items()}
    results = {
        "backbone": BACKBONE,
        "validation by learning rate and order weight": tried,
        "recipe": asdict(recipe),
        "queries": reports["latent"]["tables"][0]["requests"],
        "stage 1 recall": reports["latent"]["tables"][0]["stage_1_recall"],
        "asymmetry": reports["latent"]["asymmetry"],
    }
    ablation.publish("ablation.json", results, ablation.table(ROWS, reports))


if __name__ == "__main__":
    main(*sys.argv[1:])
