"""The stage-1 engine against transformers' own graph, padded and sorted by length.

python benchmarks/stage_1.py REQUESTS [HOW_MANY]

Both run in ONNX Runtime in FP32, on the same token ids, and take turns on every request.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from h2ce.arrays import Floats
from h2ce.checkpoints.checkpoint import load_model
from h2ce.engines.onnxruntime import onnxruntime  # With its telemetry off.
from h2ce.export.run import export
from h2ce.json_files import Request, read_records
from h2ce.repository import Repository
from h2ce.stages.grid import GridBatch
from h2ce.stages.layout import Stage
from h2ce.stages.pack import pack
from h2ce.stages.sequences import Sequences
from h2ce.target import CPU

MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
PAD_ID = 1
BATCH_SIZES = (4, 8, 16, 32)


def padded_session(path: Path) -> Any:
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    names, axes = ["input_ids", "attention_mask"], {0: "batch", 1: "length"}
    example = torch.full((2, 9), 5), torch.ones(2, 9, dtype=torch.int64)
    torch.onnx.export(
        model, example, path, input_names=names, dynamic_shapes=(axes, axes), verbose=False
    )
    options = onnxruntime.SessionOptions()
    # Threads that spun on after a run would slow whichever contender came next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def score_padded(session: Any, batch_size: int, sequences: Sequences) -> Floats:
    by_length = np.argsort(-sequences.lengths)
    logits = np.empty(len(by_length), np.float32)
    for chosen in np.split(by_length, range(batch_size, len(by_length), batch_size)):
        batch = GridBatch.of(sequences.take(chosen))
        mask = batch.visible.astype(np.int64)
        ids = np.where(mask, batch.token_ids[batch.grid], PAD_ID)
        logits[chosen] = session.run(None, {"input_ids": ids, "attention_mask": mask})[0][:, 0]
    return logits


def main(requests: str, how_many: str = "40") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        export(load_model(MODEL, "poiss"), Path(scratch, "ours"))
        repository = Repository.open(Path(scratch, "ours"))
        tokenize, engine = repository.tokenizer(), repository.engine(Stage.POINTWISE, CPU)
        session = padded_session(Path(scratch, "padded.onnx"))

    def score_ours(sequences: Sequences) -> Floats:
        rows, slots = pack(sequences, repository.manifest.layout.row_shape(Stage.POINTWISE))
        return engine(rows).ravel()[slots]

    contenders: dict[str, Callable[[Sequences], Floats]] = {"h2ce": score_ours}
    contenders |= {f"padded, {n} a batch": partial(score_padded, session, n) for n in BATCH_SIZES}
    records = islice(read_records(Path(requests), Request), int(how_many))
    workload = [tokenize(request.encoded()).sequences for _, request in records]
    for score in contenders.values():  # Also the warm-up.
        np.testing.assert_allclose(score(workload[0]), score_ours(workload[0]), atol=1e-3)

    seconds, random = defaultdict(list), np.random.default_rng(0)
    for sequences in workload:
        for name in random.permutation(list(contenders)):
            start = time.perf_counter()
            contenders[name](sequences)
            seconds[name].append(time.perf_counter() - start)

    print(f"Median tokens in a request: {median(len(each.token_ids) for each in workload):.0f}")
    print("| Engine | Median ms | Total time against h2ce |\n|---|---|---|")
    for name in contenders:
        ratio = sum(seconds[name]) / sum(seconds["h2ce"])
        print(f"| {name} | {median(seconds[name]) * 1000:.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
