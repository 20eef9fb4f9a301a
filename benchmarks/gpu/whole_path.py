"""The GPU check's model as a user meets it: exported, given text, and served over gRPC."""

import operator
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import numpy as np

from gpu.report import Figures, Skipped, require
from gpu.timing import Stopwatch
from gpu.workload import CASES, LAYOUT, Case, Shapes, random_scorer
from h2ce.api.errors import ModelError, ServerError
from h2ce.api.target import TOLERANCE, Device, Target
from h2ce.bench.workload import invented_requests
from h2ce.data.files.requests import Request
from h2ce.engines.parity import Parity, Reference
from h2ce.engines.torch import TorchEngine, torch_device
from h2ce.export.draft import write_repository
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.probe import probe_sequences
from h2ce.pipeline.vocabulary import Vocabulary
from h2ce.repository import REPOSITORY_VERSION, Manifest, engine_file, reference_file
from h2ce.reranker import Reranker
from h2ce.serve.runtime import embedded_triton

_CALLERS, _PLACES_FOR_A_SECOND, _PLACES_DRAWN = 8, 10_000, 10_000
_SYLLABLES = list(map("".join, product("bdlmnrst", "aeiou")))
_NEW_WORDS = map("".join, product(_SYLLABLES, repeat=4))


def export_random(shapes: Shapes, tokenizer: Path, device: Device, folder: Path) -> None:
    """`h2ce export` would spend minutes checking so large a model on the CPU."""
    vocabulary, target = Vocabulary(tokenizer), Target.chosen("torch", None, device.kind)
    layout = replace(LAYOUT, template=vocabulary.template)

    def write_stage(stage: Stage, draft: Path) -> Parity:
        shape = replace(shapes[stage], vocabulary=vocabulary.size)
        scorer = random_scorer(shape, stage, torch_device(device))
        scorer.in_precision(target.precision).save(draft / engine_file(stage, "torch"))
        probe = probe_sequences(layout, stage, vocabulary.size)
        reference = Reference(probe, TorchEngine(scorer)(probe))
        reference.save(draft / reference_file(stage), layout.row_shape(stage))
        return Parity(0)

    manifest = Manifest(REPOSITORY_VERSION, "random", target, layout, load_format("h2ce"))
    write_repository(folder, manifest, tokenizer, write_stage)


def in_process(folder: Path, device: Device, watch: Stopwatch) -> Iterator[tuple[str, Any]]:
    start, reranker = time.monotonic(), Reranker(folder, device=str(device))
    yield "start_up_seconds", round(time.monotonic() - start, 1)
    for case in CASES:
        yield str(case), _latency(reranker, case, watch)


def served(folder: Path, watch: Stopwatch) -> Iterator[tuple[str, Any]]:
    require("psutil", "tritonclient")
    try:
        embedded_triton()
    except ServerError as error:
        raise Skipped(error) from None
    from h2ce.bench.server_view import ServerView
    from h2ce.client.grpc import Client
    from h2ce.serve.address import Address
    from h2ce.serve.supervisor import running_server

    start, address = time.monotonic(), Address.on_free_ports()
    with (
        running_server(folder, address),
        Client(address.grpc_url, retries=0) as client,
        closing(ServerView(address.grpc_url)) as view,
    ):
        yield "start_up_seconds", round(time.monotonic() - start, 1)
        timings = [(str(case), partial(_latency, client, case, watch)) for case in CASES]
        timings += [
            (f"{c}, {_CALLERS} callers", partial(_at_once, client, c, watch)) for c in CASES
        ]
        for name, timing in timings:
            before, figures = view.counters(), timing()
            steps = view.step_times_since(before).items()
            yield (
                name,
                figures | {"mean_ms": {step: round(own.compute_ms, 2) for step, own in steps}},
            )


def _latency(ranker: Any, case: Case, watch: Stopwatch) -> Figures:
    figures = watch.latency(partial(_send, ranker, case, each) for each in _requests(case))
    return figures | {
        "tokens": _send(ranker, case, invented_requests(1, case.candidates)[0]).tokens
    }


def _at_once(client: Any, case: Case, watch: Stopwatch) -> Figures:
    """Every caller must get the logits that its request gets alone."""

    def logits(request: Request) -> dict[int, float]:
        return {each.index: each.pointwise for each in _send(client, case, request) if each.stage}

    count = max(_CALLERS, int(_PLACES_FOR_A_SECOND * watch.seconds / case.candidates))
    requests = list(islice(_requests(case), count))
    with ThreadPoolExecutor(_CALLERS) as pool:
        start, together = time.perf_counter(), list(pool.map(logits, requests))
        rate = count / (time.perf_counter() - start)
    pairs = zip(together, map(logits, requests[:_CALLERS]), strict=False)
    error = np.max([abs(own[i] - theirs[i]) for own, theirs in pairs for i in own if i in theirs])
    if not error <= TOLERANCE["fp16"]:
        raise ModelError(f"among other callers, a request's logits were off by {error:.2g}")
    return {"requests_a_second": round(rate, 1), "largest_logit_error": error}


def _requests(case: Case) -> Iterator[Request]:
    """Each name has two words that the cache of token ids has not seen, as a real place has."""
    for request in cycle(invented_requests(_PLACES_DRAWN // case.candidates, case.candidates)):
        names = ({"name": f"{next(_NEW_WORDS)} {next(_NEW_WORDS)}"} for _ in request.candidates)
        places = list(map(operator.or_, request.candidates, names))
        yield Request(request.query, places, position=request.position)


def _send(ranker: Any, case: Case, request: Request) -> Any:
    return ranker.rerank(request.query, request.candidates, request.position, exact=case.is_exact)
