"""How the GPU check times requests, engines and the card itself."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

from gpu.report import Figures
from gpu.workload import LAYOUT, Case, Shapes, random_request
from h2ce.engines.base import Engine
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.sequences import Sequences

_FEWEST_RUNS, _FEWEST_FOR_A_P99 = 5, 200


@dataclass(frozen=True)
class Stopwatch:
    seconds: float
    """For each case, after a tenth as long to warm up."""

    def latency(self, requests: Iterable[Callable[[], object]]) -> Figures:
        """One request at a time, each a new one."""
        pending, times = iter(requests), list[float]()
        for seconds, fewest in (self.seconds / 10, 2), (self.seconds, _FEWEST_RUNS):
            times.clear()
            while len(times) < fewest or sum(times) < seconds:
                send, start = next(pending), time.perf_counter()
                send()
                times.append(time.perf_counter() - start)
        figures = {"requests": len(times), "median_ms": _ms(np.median(times))}
        if len(times) >= _FEWEST_FOR_A_P99:
            figures["p99_ms"] = _ms(np.percentile(times, 99))
        return figures

    def from_ids(
        self, engines: Mapping[Stage, Engine], shapes: Shapes, case: Case, tflops: float
    ) -> Figures:
        """The floor is the matrix products alone, at the card's best rate. Attention adds 2%."""
        calls: dict[Stage, list[tuple[float, int]]] = {}

        def metered(stage: Stage, sequences: Sequences) -> Floats:
            start, logits = time.perf_counter(), engines[stage](sequences)
            calls.setdefault(stage, []).append(
                (time.perf_counter() - start, int(sequences.lengths.sum()))
            )
            return logits

        pipeline = Pipeline(LAYOUT, {stage: partial(metered, stage) for stage in engines})
        requests = (random_request(shapes, case.candidates, seed) for seed in count())
        figures = self.latency(partial(pipeline, request, case.plan) for request in requests)
        timed = {stage: np.array(own[-figures["requests"] :]) for stage, own in calls.items()}
        flops = sum(2 * shapes[each].products_for_a_token * timed[each][:, 1] for each in timed)
        return figures | {
            "engine_ms": _ms(np.median(sum(own[:, 0] for own in timed.values()))),
            "floor_ms": _ms(np.median(flops) / tflops / 1e12),
            "stage_ms": {stage: _ms(np.median(own[:, 0])) for stage, own in timed.items()},
            "tokens": {stage: int(np.median(own[:, 1])) for stage, own in timed.items()},
        }


def tflops_over_time(
    device: torch.device, size: int, dtype: torch.dtype, seconds: float
) -> list[float]:
    """Of a large product of random values, which soon brings a card to its limit of power."""
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    product = partial(torch.mm, a, b.T)
    if dtype.itemsize == 1:
        one = torch.ones((), device=device)
        product = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.float16)
    times, repeats = list[float](), 20
    while len(times) < _FEWEST_RUNS or sum(times[1:]) < seconds:
        start = time.perf_counter()
        for _ in range(repeats):
            result = product()
        result[0, 0].item()  # Waits for the device.
        times.append(time.perf_counter() - start)
    return [2 * size**3 * repeats / each / 1e12 for each in times[1:]]


def kernels_of(run: Callable[[], object], on_gpu: bool) -> list[Figures]:
    """The slowest first."""
    kinds: Any = torch.profiler.ProfilerActivity
    run()
    with torch.profiler.profile(activities=[kinds.CUDA if on_gpu else kinds.CPU]) as trace:
        run()
    attribute = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    kernels = [
        {"name": event.key[:80], "calls": event.count, "ms": _ms(getattr(event, attribute) / 1e6)}
        for event in trace.key_averages()
    ]
    return sorted(kernels, key=lambda kernel: -kernel["ms"])[:15]


def _ms(seconds: Any) -> float:
    return round(1000 * float(seconds), 3)
