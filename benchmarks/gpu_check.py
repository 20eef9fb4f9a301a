"""Check every installed engine against FP32 on a GPU, time it, and write the figures as JSON.

It runs from a bare checkout, with only torch, NumPy, safetensors and transformers, and no network.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from gpu_contenders import Loader, installed_engines, padded_transformers
from gpu_workload import LARGE, LAYOUT, TINY, flops_for_a_token, random_request, random_scorer

from h2ce.api.errors import H2ceError
from h2ce.api.target import Device
from h2ce.engines.base import Engine
from h2ce.engines.parity import Reference
from h2ce.engines.torch import TorchEngine, torch_device
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import TWO_STAGES, Stage
from h2ce.pipeline.probe import probe_sequences
from h2ce.pipeline.sequences import Sequences

Report = dict[str, Any]

HEADLINE = "100, full matrix"
CASES = {  # candidates, K, half matrix
    "100, pointwise": (100, 0, False),
    "100, half matrix": (100, 10, True),
    HEADLINE: (100, 10, False),
    "1000, full matrix": (1000, 10, False),
}
BASELINE_BATCH_TOKENS = (2048, 4096, 16384)


@dataclass
class Metered:
    engine: Engine
    calls: list[tuple[float, int]] = field(default_factory=list)
    """The seconds and the tokens of each."""

    def __call__(self, sequences: Sequences) -> Floats:
        start = time.perf_counter()
        logits = self.engine(sequences)
        self.calls.append((time.perf_counter() - start, len(sequences.token_ids)))
        return logits


class Check:
    def __init__(self, device: Device, tiny: bool) -> None:
        self.device, self.on_gpu = torch_device(device), device.kind == "cuda"
        self.shape = TINY if tiny else LARGE
        self.warm_up, self.runs = (1, 2) if tiny else (10, 100)
        self.peak_flops = self._matrix_peak(size=256 if tiny else 8192)
        self.scorers = {stage: random_scorer(self.shape, stage) for stage in TWO_STAGES}
        self.references = {stage: self._references(stage) for stage in TWO_STAGES}

    def run_engine(self, name: str, load: Loader) -> Report:
        gc.collect()
        torch.cuda.empty_cache()  # What went before must not count as this engine's memory.
        engines = {stage: load(scorer, stage) for stage, scorer in self.scorers.items()}
        error = max(
            reference.check(engines[stage], "fp16", f"{name}'s {stage} stage")
            for stage in TWO_STAGES
            for reference in self.references[stage]
        )
        return {
            "largest_logit_error": error,
            "cases": self._time_cases(engines),
            "gpu_memory_gb": self._memory_in_use(),
            "kernels": self._kernels(engines),
        }

    def time_baseline(self, with_batch_tokens: Callable[[int], Engine]) -> Report:
        """Each case at its own best batch size."""
        engines = map(with_batch_tokens, BASELINE_BATCH_TOKENS)
        tried = [self._time_cases(dict.fromkeys(TWO_STAGES, engine)) for engine in engines]
        return {
            case: min((each[case] for each in tried), key=lambda timing: timing["median_ms"])
            for case in CASES
        }

    def _time_cases(self, engines: Mapping[Stage, Engine]) -> Report:
        return {name: self._time(engines, *case) for name, case in CASES.items()}

    def _time(
        self, engines: Mapping[Stage, Engine], candidates: int, top_k: int, half: bool
    ) -> Report:
        """One request at a time, each a new one, from token ids to the ranking."""
        metered = {stage: Metered(engine) for stage, engine in engines.items()}
        pipeline, totals = Pipeline(LAYOUT, metered), []
        for seed in range(self.warm_up + max(2, self.runs * 100 // candidates)):
            request = random_request(self.shape, candidates, seed)
            start = time.perf_counter()
            pipeline(request, Plan(top_k, half))
            totals.append(time.perf_counter() - start)
        used = [each.calls[self.warm_up :] for each in metered.values() if each.calls]
        calls = np.sum(used, axis=0)
        engine_seconds, tokens = np.median(calls, axis=0)
        floor_seconds = tokens * flops_for_a_token(self.shape) / self.peak_flops
        median, p99 = np.percentile(totals[self.warm_up :], [50, 99])
        return {
            "median_ms": 1000 * median,
            "p99_ms": 1000 * p99,
            "engine_ms": 1000 * engine_seconds,
            "floor_ms": 1000 * floor_seconds,
            "tokens": tokens,
        }

    def _references(self, stage: Stage) -> list[Reference]:
        """The stage's corners, and a batch larger than an engine takes at once."""
        weights = self.scorers[stage].state_dict()
        on_device = {name: tensor.to(self.device) for name, tensor in weights.items()}
        exact = TorchEngine(
            Scorer.from_weights(self.shape, LAYOUT.channels, stage.sides, on_device)
        )
        corners = probe_sequences(LAYOUT, stage, self.shape.vocabulary)
        return [
            Reference(each, exact(each))
            for each in (corners, Sequences.concatenate([corners] * 40))
        ]

    def _matrix_peak(self, size: int) -> float:
        a, b = torch.randn(2, size, size, device=self.device).half()
        seconds = []
        for _ in range(self.warm_up):
            start = time.perf_counter()
            for _ in range(self.runs // 2):
                product = a @ b.T
            product[0, 0].item()  # Waits for the device.
            seconds.append(time.perf_counter() - start)
        return 2 * size**3 * (self.runs // 2) / min(seconds)

    def _memory_in_use(self) -> float | None:
        """On the whole card, so that it counts what other libraries and CUDA itself hold."""
        if not self.on_gpu:
            return None
        free, total = torch.cuda.mem_get_info(self.device)
        return (total - free) / 1e9

    def _kernels(self, engines: Mapping[Stage, Engine]) -> list[Report]:
        """Where one request of the headline case spends its time."""
        candidates, top_k, half = CASES[HEADLINE]
        request, kinds = random_request(self.shape, candidates, 0), torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[kinds.CUDA if self.on_gpu else kinds.CPU]) as trace:
            Pipeline(LAYOUT, engines)(request, Plan(top_k, half))
        attribute = "self_device_time_total" if self.on_gpu else "self_cpu_time_total"
        kernels = [
            {"name": event.key[:160], "calls": event.count, "ms": getattr(event, attribute) / 1000}
            for event in trace.key_averages()
        ]
        return sorted(kernels, key=lambda kernel: -kernel["ms"])[:20]


def run(device: Device, tiny: bool, wanted: list[str] | None, output: Path) -> Report:
    """The report is written after each engine, since the next may break the GPU or time out."""
    check = Check(device, tiny)
    report: Report = {
        "device": torch.cuda.get_device_name(check.device) if check.on_gpu else "cpu",
        "torch": torch.__version__,
        "fp16_peak_tflops": check.peak_flops / 1e12,
        "logit_spread": float(np.ptp(check.references[Stage.POINTWISE][0].logits)),
        "padded_transformers": check.time_baseline(padded_transformers(check.shape, device)),
        "engines": {},
    }
    with tempfile.TemporaryDirectory(prefix="h2ce-") as scratch:
        installed = installed_engines(device, Path(scratch))
        for name in wanted or installed:
            print(f"Checking {name} ...", file=sys.stderr)
            try:
                report["engines"][name] = check.run_engine(name, installed[name])
            except Exception:
                report["engines"][name] = {"failed": traceback.format_exc()}
            output.write_text(json.dumps(report, indent=2) + "\n")
    return report


def print_summary(report: Report) -> None:
    print(f"{report['device']}: {report['fp16_peak_tflops']:.3g} TFLOPS in FP16")
    print("| Engine | Candidates | Median ms | Engine time / floor | Speed / transformers |")
    print("|---|---|---|---|---|")
    for name, engine in report["engines"].items():
        for case, timing in engine.get("cases", {}).items():
            ms, floors = timing["median_ms"], timing["engine_ms"] / timing["floor_ms"]
            speed = report["padded_transformers"][case]["median_ms"] / ms
            print(f"| {name} | {case} | {ms:.1f} | {floors:.2f} | {speed:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu")
    parser.add_argument("--tiny", action="store_true", help="a model small enough for a CPU")
    parser.add_argument("--engines", nargs="+", help="by default, all that are installed")
    options = parser.parse_args()
    try:
        report = run(Device.named(options.device), options.tiny, options.engines, options.output)
    except H2ceError as error:
        sys.exit(str(error))
    print_summary(report)
    if failures := [each["failed"] for each in report["engines"].values() if "failed" in each]:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
