"""ModernBERT in our own encoder, against the same model through Optimum, and against transformers.

python benchmarks/speed/modernbert.py requests.jsonl WORK_FOLDER PYTHON_WITH_THE_OPTIMUM_EXTRA

The model is ModernBERT-base with a seeded head. Both exports run in process, in FP32, in turns.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from stopwatch import in_turns

from h2ce import Reranker
from h2ce.api.target import Target
from h2ce.data.files.requests import read_requests
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format

BASE, REQUESTS, PLACES_IN_A_LONG_TEXT = "answerdotai/ModernBERT-base", 5, 20
THROUGH_OPTIMUM = """
import sys, pathlib
from h2ce.api.target import Target
from h2ce.export.optimum import export_with_optimum
from h2ce.models.hub import locate
from h2ce.pipeline.formats.schema import load_format
model, out = map(pathlib.Path, sys.argv[1:])
export_with_optimum(locate(model), load_format("text"), out, Target.chosen("onnxruntime"))
"""

Case = tuple[str, list[str]]


def cases(path: Path) -> dict[str, list[Case]]:
    render = Renderer(load_format("h2ce"))
    rendered = [render(request.encoded()) for _, request in read_requests(path)][:REQUESTS]
    places = [(each.query, each.texts) for each in rendered]
    step = PLACES_IN_A_LONG_TEXT
    long = [
        (q, [". ".join(own[i : i + step]) for i in range(0, len(own), step)]) for q, own in places
    ]
    return {"100 places": places, "5 long texts": long}


def main(requests: str, work: str, python: str) -> None:
    torch.manual_seed(0)
    auto: Any = transformers.AutoModelForSequenceClassification
    theirs, tokenizer = (
        auto.from_pretrained(BASE, num_labels=1),
        transformers.AutoTokenizer.from_pretrained(BASE),
    )
    model = Path(work, "model")
    for part in (theirs, tokenizer):
        part.save_pretrained(model)
    subprocess.run([python, "-c", THROUGH_OPTIMUM, model, Path(work, "optimum")], check=True)
    for engine in ("openvino", "onnxruntime"):
        export(load_model(model, "text"), Path(work, engine), Target.chosen(engine))
    rerankers = {
        name: Reranker(Path(work, name)) for name in ("optimum", "openvino", "onnxruntime")
    }

    for title, own in cases(Path(requests)).items():
        query, texts = own[0]
        with torch.inference_mode():
            inputs = tokenizer([query] * len(texts), texts, padding=True, return_tensors="pt")
            expected = theirs(**inputs).logits[:, 0].numpy()
        errors = {}
        for name, reranker in rerankers.items():
            ranking = reranker.rerank(query, texts)
            errors[name] = np.abs(expected[ranking.order] - [r.pointwise for r in ranking]).max()
        turns = in_turns(
            [partial(each.rerank, *case) for each in rerankers.values()] for case in own
        )
        seconds = dict(zip(rerankers, turns.T, strict=True))
        print(f"{title}, the longest of {inputs.input_ids.shape[1]} tokens:")
        for name, times in seconds.items():
            ratios = np.divide(seconds["optimum"], times)
            print(
                f"  {name}: {np.median(times):.2f} s, {np.median(ratios):.2f} times Optimum "
                f"({ratios.min():.2f} to {ratios.max():.2f}), off by {errors[name]:.1g}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
