"""h2ce, through Triton and gRPC, against its peers: the same text, in turns, in one run."""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import numpy as np
from contenders import Answer, Case, Contender, h2ce_server, in_process, infinity
from matplotlib.figure import Figure

from h2ce import Reranker
from h2ce.api.target import Precision, Target
from h2ce.bench.results import this_hardware
from h2ce.data.files.requests import Request, read_requests
from h2ce.engines.openvino import openvino
from h2ce.export.run import export
from h2ce.models.checkpoint import Model, load_model
from h2ce.pipeline.formats.render import Renderer
from h2ce.terminal.progress import console

MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
BATCH_SIZES = (4, 8, 16, 32)
FLOATS: tuple[Precision, ...] = ("fp32", "bf16")
Row = dict[str, Any]


def cases_of(model: Model, requests: Sequence[Request]) -> list[Case]:
    rendered = map(Renderer(model.config.format), (request.encoded() for request in requests))
    return [
        Case(request, each.query, [candidate.text for candidate in each.candidates])
        for request, each in zip(requests, rendered, strict=True)
    ]


def serve(stack: ExitStack, model: Model, target: Target, calibration: Path) -> Contender:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "models")
    export(model, folder, target, calibration if target.precision == "int8" else None)
    return stack.enter_context(h2ce_server(f"h2ce on {target.engine}", target.precision, folder))


def tune(contender: Contender, cases: Sequence[Case]) -> None:
    contender.run(cases[0])
    seconds = dict.fromkeys(BATCH_SIZES, 0.0)
    for case, sizes in zip(cases, cycle([BATCH_SIZES, BATCH_SIZES[::-1]])):  # Drift then cancels.
        for size in sizes:
            contender.batch_size = size
            seconds[size] += contender.run(case).seconds
    contender.batch_size = min(seconds, key=seconds.__getitem__)
    console.print(f"{contender.name}, {contender.precision}: {seconds}")


def race(contenders: Sequence[Contender], cases: Sequence[Case]) -> list[Row]:
    """Logit errors are against the first contender."""
    answers: list[list[Answer]] = [[] for _ in contenders]
    for contender in contenders:
        contender.run(cases[0])
    for number, case in enumerate(cases):
        for turn in Random(number).sample(range(len(contenders)), len(contenders)):
            answers[turn].append(contenders[turn].run(case))
    logits = [np.concatenate([answer.logits for answer in own]) for own in answers]
    return [
        {
            "name": contender.name,
            "precision": contender.precision,
            "batch_size": contender.batch_size or None,
            "mean_ms": round(1000 * sum(answer.seconds for answer in own) / len(own)),
            "median_ms": round(1000 * median(answer.seconds for answer in own)),
            "samples_ms": [round(1000 * answer.seconds) for answer in own],
            "logit_error": float(f"{np.abs(own_logits - logits[0]).max():.2g}"),
        }
        for contender, own, own_logits in zip(contenders, answers, logits, strict=True)
    ]


def peak_gflops(precision: Precision) -> float:
    """The best that OpenVINO gets from one matrix product of the model's own shape."""
    ops, (rows, inner, columns) = openvino.opset13, (2048, 384, 1536)
    left = ops.parameter([rows, inner], np.float32)
    weights = np.random.default_rng(0).normal(size=(inner, columns)).astype(np.float32)
    there = ops.matmul(left, ops.constant(weights), False, False)
    back = ops.matmul(there, ops.constant(weights), False, True)
    hint = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    request = openvino.Core().compile_model(openvino.Model([back], [left]), "CPU", hint)
    run, seconds = request.create_infer_request(), []
    run.infer([np.ones((rows, inner), np.float32)])
    for _ in range(50):
        start = time.perf_counter()
        run.infer(share_outputs=True)
        seconds.append(time.perf_counter() - start)
    return 4 * rows * inner * columns / min(seconds) / 1e9


def floors(model: Model, requests: Sequence[Request]) -> list[Row]:
    """The products for every real token, at that peak. In the last layer, keys and values alone."""
    shape = model.config.encoder
    tokens = np.mean([model.tokenizer(each.encoded()).sequences.lengths.sum() for each in requests])
    columns = (shape.layers - 1) * (4 * shape.width + 2 * shape.feed_forward) + 2 * shape.width
    gigaflops = tokens * 2 * shape.width * columns / 1e9
    return [
        {
            "name": "Arithmetic floor",
            "precision": each,
            "mean_ms": round(1000 * gigaflops / peak_gflops(each)),
        }
        for each in FLOATS
    ]


def stage_1(requests: Sequence[Request], options: argparse.Namespace) -> list[Row]:
    model = load_model(MODEL, "poiss")
    cases, python = cases_of(model, requests), options.peers / "bin/python"
    peers = [("sentence-transformers", "sentence_transformers", each) for each in FLOATS]
    peers += [("Optimum on ONNX Runtime", "optimum", "fp32")]
    peers += [("Padded OpenVINO", "openvino", each) for each in FLOATS]
    peers += [("Padded OpenVINO, two streams", "openvino_in_streams", each) for each in FLOATS]
    targets = [
        Target.chosen("onnxruntime"),
        *(Target.chosen("openvino", p) for p in (*FLOATS, "int8")),
    ]
    with ExitStack() as stack:
        ours = [serve(stack, model, target, options.requests) for target in targets]
        contenders = []
        for name, peer, precision in peers:
            contenders.append(stack.enter_context(in_process(name, precision, python, peer, MODEL)))
            tune(contenders[-1], [cases[0], cases[len(cases) // 2]])
        # Infinity's batch size is fixed as it starts, and it runs sentence-transformers inside.
        for tuned in contenders[: len(FLOATS)] if options.infinity else ():
            server = infinity(
                tuned.precision, options.infinity / "bin/infinity_emb", MODEL, tuned.batch_size
            )
            contenders.append(stack.enter_context(server))
        return race([*contenders, *ours], cases) + floors(model, requests)


def two_stages(requests: Sequence[Request], options: argparse.Namespace) -> list[Row]:
    model, reranker = load_model("starter"), Reranker("starter")
    for request in requests:
        order = reranker.rerank(request.query, request.candidates, request.position, top_k=0).order
        request.candidates = [request.candidates[index] for index in order]
    cases, python = cases_of(model, requests), options.peers / "bin/python"
    with ExitStack() as stack:
        contenders = []
        for each in FLOATS:
            peer = in_process("The paper in transformers", each, python, "two_stages", MODEL)
            contenders.append(stack.enter_context(peer))
            tune(contenders[-1], cases[:2])
        contenders += [
            serve(stack, model, Target.chosen(precision=p), options.requests) for p in FLOATS
        ]
        return [row | {"logit_error": None} for row in race(contenders, cases)]


def print_ratios(rows: Sequence[Row]) -> None:
    """Each of ours against the fastest peer at its precision, or at 16 bits for int8."""
    timed = [row for row in rows if "samples_ms" in row]
    for ours in (row for row in timed if row["name"].startswith("h2ce")):
        precision = ours["precision"].replace("int8", "bf16")
        peers = (
            r for r in timed if r["precision"] == precision and not r["name"].startswith("h2ce")
        )
        peer = min(peers, key=lambda row: row["mean_ms"])
        ms = np.array([peer["samples_ms"], ours["samples_ms"]])
        drawn = ms[:, np.random.default_rng(0).integers(ms.shape[1], size=(2000, ms.shape[1]))]
        low, high = np.percentile(np.divide(*drawn.sum(axis=2)), [2.5, 97.5])
        ratio = f"{ms[0].sum() / ms[1].sum():.2f} ({low:.2f} to {high:.2f})"
        print(
            f"{ours['name']}, {ours['precision']}: {ratio} times as fast as {peer['name']}",
            flush=True,
        )


def draw(rows: Sequence[Row], path: Path) -> None:
    ordered = sorted(
        rows, key=lambda row: (row["precision"] != "fp32", row["precision"], -row["mean_ms"])
    )
    colours = {"h2ce": "#1a7f64", "Arit": "#dddddd"}
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row['name']}, {row['precision']}" for row in ordered],
        [row["mean_ms"] for row in ordered],
        color=[colours.get(row["name"][:4], "#8c96a3") for row in ordered],
    )
    axes.bar_label(bars, padding=3)
    axes.invert_yaxis()
    axes.set_xlabel("Mean ms to score 100 places on a CPU (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", type=Path)
    parser.add_argument("output", type=Path, help="a folder for peers.json and peers.png")
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environment")
    parser.add_argument("--infinity", type=Path, help="Infinity's environment")
    options = parser.parse_args()
    requests = [request for _, request in read_requests(options.requests)]

    options.output.mkdir(parents=True, exist_ok=True)
    results: Row = {"hardware": this_hardware()}
    for part, share in ((stage_1, 1), (two_stages, 5)):
        results[part.__name__] = part(requests[::share], options)
        (options.output / "peers.json").write_text(json.dumps(results) + "\n")
        draw(results["stage_1"], options.output / "peers.png")
        print_ratios(results[part.__name__])


if __name__ == "__main__":
    main()
