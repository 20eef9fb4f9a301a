"""What bf16 and int8 cost in nDCG@5, on people's labels: the Movie Search Ranking Dataset.

python benchmarks/quality/precision_quality.py MSRD_FOLDER
"""

import sys
import tempfile
from pathlib import Path

from msrd import as_text, read_split, write_requests

from h2ce import Reranker
from h2ce.api.target import Precision, Target
from h2ce.evaluate.report import print_report
from h2ce.evaluate.run import Evaluation, Settings
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model

MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
PRECISIONS: tuple[Precision, ...] = ("fp32", "int8", "bf16")


def main(folder: str) -> None:
    model = load_model(MODEL, "text")
    with tempfile.TemporaryDirectory() as scratch:
        work, splits = Path(scratch), {}
        for split in ("train", "dev"):
            requests = (as_text(each, "text") for each in read_split(Path(folder), split))
            splits[split] = write_requests(work / f"{split}.jsonl", requests)
        for precision in PRECISIONS:
            calibration = splits["train"] if precision == "int8" else None
            target = Target.chosen("openvino", precision)
            print(precision, export(model, work / "models", target, calibration).parity)
            exact = None if precision == "fp32" else work / "fp32" / "stage-1.run"
            evaluation = Evaluation(splits["dev"], Settings(top_ks=(), against=exact))
            print_report(evaluation.run(Reranker(work / "models"), work / precision))


if __name__ == "__main__":
    main(*sys.argv[1:])
