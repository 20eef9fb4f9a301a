"""One peer, in the peers' environment. It answers lines of JSON, and times itself.

It is given text that is already rendered, and its time includes tokenizing.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import permutations
from typing import Any

import numpy as np
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

MAX_TOKENS, TOP_K = 256, 10
EXAMPLE = {"input_ids": torch.full((2, 9), 5), "attention_mask": torch.ones(2, 9).long()}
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


def openvino(model: str, precision: str) -> Peer:
    return _compiled(model, classifier(model), precision)


def _compiled(model: str, network: torch.nn.Module, precision: str) -> Peer:
    """Two padded batches at once, which is quicker than one on both cores."""
    ov = import_module("openvino")
    graph = ov.convert_model(network, example_input=EXAMPLE)
    hints = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f"), "NUM_STREAMS": 2}
    requests = ov.AsyncInferQueue(ov.Core().compile_model(graph, "CPU", hints), 4)
    requests.set_callback(lambda done, logits: np.copyto(logits, done.get_output_tensor().data))

    def start(batch: dict[str, Any]) -> Any:
        logits = np.empty((len(batch["input_ids"]), 1), np.float32)
        requests.start_async([batch[name] for name in EXAMPLE], logits)
        return logits

    return sorted_and_padded(model, start, requests.wait_all)


def openvino_genai(model: str, precision: str) -> Peer:
    """It pads all that it is given to one length, so it is given batches of similar texts."""
    ov, genai = import_module("openvino"), import_module("openvino_genai")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ids = import_module("openvino_tokenizers").convert_tokenizer(tokenizer, number_of_inputs=2)
    graph = ov.convert_model(classifier(model), example_input=EXAMPLE)
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(graph, f"{folder}/openvino_model.xml", compress_to_fp16=False)
        ov.save_model(ids, f"{folder}/openvino_tokenizer.xml")
        transformers.AutoConfig.from_pretrained(model).save_pretrained(folder)
        hint = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
        pipeline = genai.TextRerankPipeline(
            folder, "CPU", top_n=1024, max_length=MAX_TOKENS, **hint
        )

    def score(query: str, texts: list[str], size: int) -> Any:
        by_length, chances = np.argsort([-len(each) for each in texts]), np.empty(len(texts))
        for chosen in np.split(by_length, range(size, len(texts), size)):
            for index, chance in pipeline.rerank(query, [texts[each] for each in chosen]):
                chances[chosen[index]] = chance
        return np.log(chances / (1 - chances))

    return score


def ctranslate2(model: str, precision: str) -> Peer:
    """It runs the encoder, two batches at once, and the head is left to NumPy."""
    library, network = import_module("ctranslate2"), classifier(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    inner, inner_bias, outer, bias = (p.detach().numpy() for p in network.classifier.parameters())
    with tempfile.TemporaryDirectory() as folder:
        converter = library.converters.TransformersConverter(model)
        converter.convert(folder, quantization=precision, force=True)
        threads = max(1, len(os.sched_getaffinity(0)) // 2)
        encoder = library.Encoder(
            folder, compute_type=precision, inter_threads=2, intra_threads=threads
        )
    pool = ThreadPoolExecutor(2)

    def score(query: str, texts: list[str], size: int) -> Any:
        ids, batches = tokenized_in_batches(tokenizer, query, texts, size)

        def run(chosen: Any) -> Any:
            hidden = encoder.forward_batch([ids[index] for index in chosen]).last_hidden_state
            cls = np.asarray(hidden)[:, 0]
            # Not `@`, whose BLAS would start threads beside the encoder's.
            return (
                np.einsum(
                    "si,oi->so", np.tanh(np.einsum("si,oi->so", cls, inner) + inner_bias), outer
                )
                + bias
            )

        logits = np.empty(len(texts))
        logits[np.concatenate(batches)] = np.concatenate(list(pool.map(run, batches)))[:, 0]
        return logits

    return score


class _PapersStage(torch.nn.Module):
    """Its heads are untrained, and its numbers zeros, since only its time matters."""

    def __init__(self, encoder: Any, sides: int) -> None:
        super().__init__()
        self.encoder, self.sides = encoder, sides
        self.numeric = torch.nn.ModuleList(self._mlp(sides, 256) for _ in range(3))
        self.fusion = self._mlp(encoder.config.hidden_size + 768, 1)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        cls = self.encoder(input_ids, attention_mask)[0][:, 0].float()
        latents = [each(torch.zeros_like(cls[:, : self.sides])) for each in self.numeric]
        return self.fusion(torch.cat([cls, *latents], dim=1))

    @staticmethod
    def _mlp(inputs: int, outputs: int) -> torch.nn.Module:
        layers = torch.nn.Linear(inputs, 256), torch.nn.GELU(), torch.nn.Linear(256, outputs)
        return torch.nn.Sequential(*layers)


def paper_in_transformers(model: str, precision: str) -> Peer:
    encoder = classifier(model).base_model.to(
        torch.bfloat16 if precision == "bf16" else torch.float32
    )

    def stage(sides: int) -> Peer:
        network = torch.inference_mode()(_PapersStage(encoder, sides))
        return sorted_and_padded(
            model, lambda batch: network(*map(torch.from_numpy, batch.values())).numpy()
        )

    return _two_stages(stage(1), stage(2))


def paper_in_openvino(model: str, precision: str) -> Peer:
    encoder = classifier(model).base_model
    return _two_stages(
        *(_compiled(model, _PapersStage(encoder, n).eval(), precision) for n in (1, 2))
    )


def _two_stages(pointwise: Peer, pairwise: Peer) -> Peer:
    def rerank(query: str, texts: list[str], size: int) -> Any:
        """Its stage 1 is untrained, so it compares the retriever's first ten."""
        logits, pairs = pointwise(query, texts, size), list(permutations(range(TOP_K), 2))
        preferences = np.zeros((TOP_K, TOP_K))
        joined = [f"{texts[a]}</s></s>{texts[b]}" for a, b in pairs]
        preferences[tuple(np.transpose(pairs))] = 1 / (1 + np.exp(-pairwise(query, joined, size)))
        logits[:TOP_K] = (preferences - preferences.T).sum(axis=1)
        return logits

    return rerank


def tokenized_in_batches(
    tokenizer: Any, query: str, texts: list[str], size: int
) -> tuple[Any, Any]:
    """Each pair's ids, and batches of their indices, longest first."""
    ids = tokenizer([query] * len(texts), texts, truncation=True, max_length=MAX_TOKENS).input_ids
    by_length = np.argsort([-len(each) for each in ids])
    return ids, np.split(by_length, range(size, len(texts), size))


def classifier(model: str) -> Any:
    return transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()


def sorted_and_padded(
    model: str, run: Callable[[dict[str, Any]], Any], wait: Callable[[], None] = lambda: None
) -> Peer:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def score(query: str, texts: list[str], size: int) -> Any:
        (ids, batches), outputs = tokenized_in_batches(tokenizer, query, texts, size), []
        for chosen in batches:
            padded = np.full((len(chosen), len(ids[chosen[0]])), tokenizer.pad_token_id)
            for row, index in zip(padded, chosen, strict=True):
                row[: len(ids[index])] = ids[index]
            mask = (padded != tokenizer.pad_token_id).astype(np.int64)
            outputs.append(run({"input_ids": padded, "attention_mask": mask}))
        wait()
        logits = np.empty(len(texts))
        logits[np.concatenate(batches)] = np.concatenate(outputs)[:, 0]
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
