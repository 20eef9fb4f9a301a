"""What bf16 and int8 cost in nDCG@5, on people's labels: the Movie Search Ranking Dataset.

python benchmarks/precision_quality.py MSRD_FOLDER
"""

import csv
import gzip
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import ir_measures
import numpy as np

from h2ce import Reranker
from h2ce.checkpoints.checkpoint import load_model
from h2ce.export.run import export
from h2ce.target import Precision, Target

MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
PRECISIONS: tuple[Precision, ...] = ("fp32", "int8", "bf16")


def read_split(folder: Path, split: str) -> dict[str, dict[str, Any]]:
    """Requests by id. A film is its title, genres, director and first three actors."""
    with gzip.open(folder / "films.jsonl.gz") as lines:
        texts = {
            film["id"]: "; ".join(
                [
                    film["title"],
                    ", ".join(film["genres"]),
                    film["director"] or "",
                    ", ".join(film["actors"][:3]),
                ]
            )
            for film in map(json.loads, lines)
        }
    requests: dict[str, dict[str, Any]] = {}
    with gzip.open(folder / f"{split}.tsv.gz", "rt", encoding="utf-8") as lines:
        for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            request = requests.setdefault(
                row["query_id"], {"query": row["query"], "candidates": []}
            )
            film = {"id": row["doc_id"], "text": texts[row["doc_id"]], "label": int(row["grade"])}
            request["candidates"].append(film)
    return requests


def ndcg_by_query(reranker: Reranker, requests: dict[str, dict[str, Any]]) -> list[float]:
    labels = {
        key: {c["id"]: c["label"] for c in each["candidates"]} for key, each in requests.items()
    }
    run = {key: {r.id: r.score for r in reranker.rerank(**each)} for key, each in requests.items()}
    found = {
        m.query_id: m.value for m in ir_measures.iter_calc([ir_measures.nDCG @ 5], labels, run)
    }
    return [100 * found[key] for key in requests]


def main(folder: str) -> None:
    model, dev, scores = load_model(MODEL, "text"), read_split(Path(folder), "dev"), {}
    with tempfile.TemporaryDirectory() as scratch:
        calibration, models = Path(scratch, "train.jsonl"), Path(scratch, "models")
        calibration.write_text(
            "\n".join(map(json.dumps, read_split(Path(folder), "train").values()))
        )
        for precision in PRECISIONS:
            target = Target.chosen("openvino", precision)
            manifest = export(model, models, target, calibration if precision == "int8" else None)
            scores[precision] = np.array(ndcg_by_query(Reranker(models), dev))
            change = scores[precision] - scores["fp32"]
            margin = 1.96 * change.std() / len(change) ** 0.5
            print(
                f"{precision}: nDCG@5 {scores[precision].mean():.2f} on {len(dev)} queries, "
                f"{change.mean():+.2f} ± {margin:.2f} against fp32; {manifest.parity}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
