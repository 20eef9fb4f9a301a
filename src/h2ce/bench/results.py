"""What a benchmark measured. `Report` is also the layout of its JSON."""

import os
import platform
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from h2ce.bench.load import Sample, percentile_ms
from h2ce.bench.server_view import StepTime
from h2ce.bench.settings import Mode

REPORT_VERSION = 1


class Run(msgspec.Struct):
    mode: Mode
    name: str
    offered_rate: float | None
    throughput: float
    """Answers a second."""
    p50_ms: float
    """Infinite, and null in JSON, where the percentile falls among the errors."""
    p90_ms: float
    p99_ms: float
    max_ms: float
    errors: dict[str, int]
    samples: list[Sample]
    steps: dict[str, StepTime] = {}

    @classmethod
    def of(cls, mode: Mode, name: str, rate: float | None, samples: list[Sample]) -> Self:
        errors = Counter(each.error for each in samples if each.error)
        seconds = max(each.scheduled_s + each.latency_ms / 1000 for each in samples)
        p50, p90, p99, most = (percentile_ms(samples, percent) for percent in (50, 90, 99, 100))
        throughput = (len(samples) - errors.total()) / seconds
        return cls(mode, name, rate, throughput, p50, p90, p99, most, dict(errors), samples)


class Tokens(msgspec.Struct):
    sequences_in_request: float
    tokens_in_request: float
    median_length: int
    longest: int

    @classmethod
    def of(cls, by_request: list[list[int]]) -> Self:
        lengths, count = [length for own in by_request for length in own], len(by_request)
        median = int(np.median(lengths or [0]))
        return cls(len(lengths) / count, sum(lengths) / count, median, max(lengths, default=0))


class Capacity(msgspec.Struct):
    p99_bound_ms: float
    rate: float | None
    """The highest that was tried and held, in requests a second."""
    confidence: float | None


class Report(msgspec.Struct):
    version: int
    settings: dict[str, object]
    server: dict[str, object]
    hardware: dict[str, object]
    """Of the machine that sent the load, which is the server's only if they are the same."""
    tokens: dict[str, Tokens]
    runs: list[Run] = []
    capacity: Capacity | None = None


def this_hardware() -> dict[str, object]:
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    gpus = []
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-gpu=name", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True)
        gpus = [] if listed.returncode else listed.stdout.splitlines()
    return {
        "cpu": named[1] if named else platform.processor(),
        "cores": os.cpu_count(),
        "gpus": gpus,
        "system": platform.platform(),
    }
