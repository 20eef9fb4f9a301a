"""Check and time all that this machine can run on its GPU, and write the figures as JSON.

It runs from a bare checkout with torch, NumPy and safetensors, and no network. A step that needs
more says so, and is skipped.
"""

import argparse
import copy
import gc
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from gpu.contenders import PaddedTransformers, check_available, has_fp8, load
from gpu.report import Report, Skipped, Step, require
from gpu.timing import Stopwatch, kernels_of, tflops_over_time
from gpu.workload import (
    CASES,
    FULL_SIZE,
    LAYOUT,
    MODERN_BERT,
    TINY,
    TINY_MODERN_BERT,
    random_request,
    random_scorer,
)

from h2ce.api.errors import H2ceError
from h2ce.api.target import Device, EngineName, Precision
from h2ce.engines.base import Engine
from h2ce.engines.parity import Reference
from h2ce.engines.torch import TorchEngine, torch_device
from h2ce.export.calibration import quantized
from h2ce.models.scorer import Scorer
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import TWO_STAGES, Stage
from h2ce.pipeline.probe import probe_sequences
from h2ce.pipeline.sequences import Sequences

Results = Iterator[tuple[str, Any]]

_BASELINE_BATCH_TOKENS = 2048, 4096, 8192, 16384
_TOKENIZER_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


class Check:
    def __init__(self, device: Device, tiny: bool, tokenizer: Path | None, scratch: Path) -> None:
        self.device, self.torch_device, self.scratch = device, torch_device(device), scratch
        self.shapes, self.tiny, self.tokenizer = TINY if tiny else FULL_SIZE, tiny, tokenizer
        self.watch = Stopwatch(0.01 if tiny else 4)
        self.tflops: dict[Precision, float] = {}

    def steps(self) -> dict[str, Step]:
        """What matters most comes first. A profiler slows whatever follows it, and may crash."""
        return {
            "card": self.card,
            "torch-fp16": partial(self.engine, "torch", "fp16"),
            "transformers": self.transformers,
            "tensorrt-fp16": partial(self.engine, "tensorrt", "fp16"),
            "torch-fp8": partial(self.engine, "torch", "fp8"),
            "modernbert": self.modernbert,
            "from-text": self.from_text,
            "served": self.served,
            "onnxruntime-fp16": partial(self.engine, "onnxruntime", "fp16"),
            "tensorrt-fp8": partial(self.engine, "tensorrt", "fp8"),
            "torch-profile": partial(self.profile, "torch"),
            "tensorrt-profile": partial(self.profile, "tensorrt"),
        }

    def card(self) -> Results:
        on_gpu, size = self.device.kind == "cuda", 128 if self.tiny else 8192
        yield "name", torch.cuda.get_device_name(self.torch_device) if on_gpu else "cpu"
        yield "torch", torch.__version__
        kinds: dict[Precision, torch.dtype] = {"fp16": torch.half, "fp8": torch.float8_e4m3fn}
        for precision, kind in kinds.items():
            if precision == "fp8" and not has_fp8(self.device):
                self.tflops["fp8"] = self.tflops["fp16"]  # For its simulation, on a CPU.
                break
            rates = tflops_over_time(self.torch_device, size, kind, self.watch.seconds / 2)
            self.tflops[precision] = max(rates)
            yield f"{precision}_best_tflops", round(max(rates), 2)
            yield f"{precision}_sustained_tflops", round(np.median(rates), 2)

    def engine(self, name: EngineName, precision: Precision) -> Results:
        check_available(name, precision, self.device)
        engines, errors, before = {}, [], self._memory_in_use()
        for stage in Stage:
            engines[stage], error = self._checked(name, precision, stage)
            errors.append(error)
        yield "largest_logit_error", max(errors)
        for case in CASES:
            yield str(case), self.watch.from_ids(engines, self.shapes, case, self.tflops[precision])
        yield "gpu_memory_gb", round((self._memory_in_use() - before) / 1e9, 2)

    def transformers(self) -> Results:
        """Each case at its own best batch size."""
        require("transformers")
        model = PaddedTransformers(self.shapes[Stage.POINTWISE], self.device)
        engines, trying = dict.fromkeys(TWO_STAGES, model), Stopwatch(self.watch.seconds / 8)
        for case in (each for each in CASES if each.is_exact):
            arguments, medians = (engines, self.shapes, case, self.tflops["fp16"]), {}
            for model.chunk_tokens in _BASELINE_BATCH_TOKENS:
                medians[model.chunk_tokens] = trying.from_ids(*arguments)["median_ms"]
            model.chunk_tokens = min(medians, key=medians.__getitem__)
            yield str(case), self.watch.from_ids(*arguments) | {"batch_tokens": model.chunk_tokens}

    def modernbert(self) -> Results:
        """Exactly, on the torch engine and in padded transformers."""
        own = copy.copy(self)
        own.shapes = dict.fromkeys(Stage, TINY_MODERN_BERT if self.tiny else MODERN_BERT)
        check_available("torch", "fp16", self.device)
        engines, errors = zip(*(own._checked("torch", "fp16", s) for s in TWO_STAGES), strict=True)
        yield "largest_logit_error", max(errors)
        by_stage = dict(zip(TWO_STAGES, engines, strict=True))
        yield "torch-fp16", self.watch.from_ids(by_stage, own.shapes, CASES[0], self.tflops["fp16"])
        yield "transformers", next(own.transformers())[1]

    def from_text(self) -> Results:
        folder = self._repository
        from gpu.whole_path import in_process

        yield from in_process(folder, self.device, self.watch)

    def served(self) -> Results:
        folder, _ = self._repository, self._memory_in_use()
        from gpu.whole_path import served

        yield from served(folder, replace(self.watch, seconds=1.5 * self.watch.seconds))

    def profile(self, name: EngineName) -> Results:
        check_available(name, "fp16", self.device)
        pipeline = Pipeline(LAYOUT, {each: self._checked(name, "fp16", each)[0] for each in Stage})
        for case in CASES[:2]:
            run = partial(pipeline, random_request(self.shapes, case.candidates, 0), case.plan)
            yield str(case), kernels_of(run, self.device.kind == "cuda")

    def _checked(
        self, name: EngineName, precision: Precision, stage: Stage
    ) -> tuple[Engine, float]:
        """On a stage's corners, in a batch of several chunks, and on batches of one shape in turn.

        FP8 is held to its own simulation: what it costs a ranking shows only on trained weights.
        """
        scorer = self._scorer(precision, stage)
        corners = probe_sequences(LAYOUT, stage, self.shapes[stage].vocabulary)
        reference, what = Reference(corners, TorchEngine(scorer)(corners)), f"the {stage} stage"
        if np.ptp(reference.logits) < 1:
            raise H2ceError("the random model's logits are too alike to show a fault")
        engine = load(name, precision, scorer, stage, self.device, self.scratch)
        reference.check_in_turns(engine, 4, precision, what)
        return engine, max(reference.repeated(n).check(engine, precision, what) for n in (1, 40))

    def _scorer(self, precision: Precision, stage: Stage) -> Scorer:
        scorer = random_scorer(self.shapes[stage], stage, self.torch_device)
        if precision != "fp8":
            return scorer
        request = random_request(self.shapes, 100, seed=0)
        usual = request.spliced(np.arange(100).reshape(-1, stage.sides))
        corners = probe_sequences(LAYOUT, stage, self.shapes[stage].vocabulary)
        return quantized(scorer, Sequences.concatenate([usual, corners]), torch.float8_e4m3fn)

    @cached_property
    def _repository(self) -> Path:
        require("msgspec", "rich", "tokenizers", "tritonclient")
        check_available("torch", "fp16", self.device)
        from gpu.whole_path import export_random

        folder = self.scratch / "repository"
        export_random(self.shapes, self.tokenizer or _cached_tokenizer(), self.device, folder)
        return folder

    def _memory_in_use(self) -> int:
        """On the whole card, so that it counts what other libraries hold. Garbage goes first."""
        gc.collect()
        if self.device.kind != "cuda":
            return 0
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(self.torch_device)
        return total - free


def _cached_tokenizer() -> Path:
    require("huggingface_hub")
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, f"models--{_TOKENIZER_MODEL.replace('/', '--')}", "snapshots")
    if found := next(folder.glob("*/tokenizer.json"), None):
        return found
    raise Skipped(f"no tokenizer: pass --tokenizer with the tokenizer.json of {_TOKENIZER_MODEL}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu")
    parser.add_argument("--tiny", action="store_true", help="a model small enough for a CPU")
    parser.add_argument("--tokenizer", type=Path, help="by default, starter's, if it is cached")
    parser.add_argument("--steps", nargs="+", help="those whose names start so")
    parser.add_argument("--minutes", type=float, default=7.5, help="then it stops, and reports")
    options = parser.parse_args()
    if options.tokenizer and not options.tokenizer.is_file():
        parser.error(f"{options.tokenizer} is not a file")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    if options.tiny:
        torch.set_num_threads(1)  # More would only wait for each other.
    with (folder := tempfile.TemporaryDirectory(prefix="h2ce-")) as scratch:
        try:
            device = Device.named(options.device)
            steps = Check(device, options.tiny, options.tokenizer, Path(scratch)).steps()
        except H2ceError as error:
            sys.exit(str(error))
        if unknown := [s for s in options.steps or () if not any(n.startswith(s) for n in steps)]:
            parser.error(f"no step is called {unknown[0]}; there are {', '.join(steps)}")
        wanted = ("card", *(options.steps or [""]))
        report = Report(options.output, {n: s for n, s in steps.items() if n.startswith(wanted)})
        report.fill(options.minutes, folder.cleanup)
    report.print()
    sys.exit(report.has_failed)


if __name__ == "__main__":
    main()
