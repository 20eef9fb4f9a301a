"""One peer, in the peers' environment. It answers lines of JSON, and times itself.

It is given text that is already rendered, and its time includes tokenizing.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from itertools import permutations
from typing import Any

import numpy as np
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

MAX_TOKENS, TOP_K = 256, 10
transformers = import_module("transformers")  # Not the release that h2ce is type-checked against.

Peer = Callable[[str, list[str], int], Any]
"""A query, texts and a batch size give a logit for each text."""


def sentence_transformers(model: str, precision: str) -> Peer:
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    encoder = import_module("sentence_transformers").CrossEncoder(
        model,
        max_length=MAX_TOKENS,
        activation_fn=torch.nn.Identity(),
        model_kwargs={"dtype": dtype},
    )
    return lambda query, texts, size: encoder.predict([(query, t) for t in texts], batch_size=size)


def optimum(model: str, _precision: str) -> Peer:
    """With Optimum's own fusions, at the highest level that keeps GELU exact."""
    ort = import_module("optimum.onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        plain = ort.ORTModelForSequenceClassification.from_pretrained(model, export=True)
        ort.ORTOptimizer.from_pretrained(plain).optimize(ort.AutoOptimizationConfig.O2(), folder)
        fused = ort.ORTModelForSequenceClassification.from_pretrained(
            folder, file_name="model_optimized.onnx"
        )
    return sorted_and_padded(model, lambda batch: fused(**batch).logits)


def openvino(model: str, precision: str, streams: int = 1) -> Peer:
    ov = import_module("openvino")
    example = {"input_ids": torch.full((2, 9), 5), "attention_mask": torch.ones(2, 9).long()}
    graph = ov.convert_model(classifier(model), example_input=example)
    hints = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f"), "NUM_STREAMS": streams}
    compiled = ov.Core().compile_model(graph, "CPU", hints)
    requests = ov.AsyncInferQueue(compiled, 2 * streams)
    requests.set_callback(lambda done, logits: np.copyto(logits, done.get_output_tensor().data))

    def start(batch: dict[str, Any]) -> Any:
        logits = np.empty((len(batch["input_ids"]), 1), np.float32)
        requests.start_async([batch[name] for name in example], logits)
        return logits

    return sorted_and_padded(model, start, requests.wait_all)


def openvino_in_streams(model: str, precision: str) -> Peer:
    """Two batches at once, as h2ce runs its chunks."""
    return openvino(model, precision, streams=2)


def two_stages(model: str, precision: str) -> Peer:
    """The paper in plain transformers. Its heads are untrained, since only its time matters."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    encoder = classifier(model).base_model.to(dtype)
    width = encoder.config.hidden_size

    def mlp(inputs: int, outputs: int) -> torch.nn.Module:
        layers = torch.nn.Linear(inputs, 256), torch.nn.GELU(), torch.nn.Linear(256, outputs)
        return torch.nn.Sequential(*layers)

    def stage(sides: int) -> Peer:
        numeric, fusion = [mlp(sides, 256) for _ in range(3)], mlp(width + 768, 1)

        @torch.inference_mode()
        def run(batch: dict[str, Any]) -> Any:
            cls = encoder(**{k: torch.from_numpy(v) for k, v in batch.items()})[0][:, 0].float()
            latents = [each(torch.zeros(len(cls), sides)) for each in numeric]
            return fusion(torch.cat([cls, *latents], dim=1)).numpy()

        return sorted_and_padded(model, run)

    pointwise, pairwise = stage(1), stage(2)

    def rerank(query: str, texts: list[str], size: int) -> Any:
        """The texts come in h2ce's stage-1 order, so that both compare the same ten."""
        logits, pairs = pointwise(query, texts, size), list(permutations(range(TOP_K), 2))
        preferences = np.zeros((TOP_K, TOP_K))
        joined = [f"{texts[a]}</s></s>{texts[b]}" for a, b in pairs]
        preferences[tuple(np.transpose(pairs))] = 1 / (1 + np.exp(-pairwise(query, joined, size)))
        logits[:TOP_K] = (preferences - preferences.T).sum(axis=1)
        return logits

    return rerank


def classifier(model: str) -> Any:
    return transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()


def sorted_and_padded(
    model: str, run: Callable[[dict[str, Any]], Any], wait: Callable[[], None] = lambda: None
) -> Peer:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def score(query: str, texts: list[str], size: int) -> Any:
        ids = tokenizer(
            [query] * len(texts), texts, truncation=True, max_length=MAX_TOKENS
        ).input_ids
        by_length, logits = np.argsort([-len(each) for each in ids]), np.empty(len(texts))
        outputs = []
        for chosen in np.split(by_length, range(size, len(texts), size)):
            padded = np.full((len(chosen), len(ids[chosen[0]])), tokenizer.pad_token_id)
            for row, index in zip(padded, chosen, strict=True):
                row[: len(ids[index])] = ids[index]
            mask = (padded != tokenizer.pad_token_id).astype(np.int64)
            outputs.append(run({"input_ids": padded, "attention_mask": mask}))
        wait()
        logits[by_length] = np.concatenate(outputs)[:, 0]
        return logits

    return score


def main(name: str, model: str, precision: str) -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # The libraries print too.
        peer = globals()[name](model, precision)
        for line in sys.stdin:
            arguments = json.loads(line)
            start = time.perf_counter()
            logits = peer(*arguments)
            print(
                json.dumps([time.perf_counter() - start, logits.tolist()]), file=answers, flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
