"""A real `h2ce serve`, and ways to call it and to watch it."""

import subprocess
import sys
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import tritonclient.grpc.aio as triton

from h2ce import H2ceError, Ranking
from h2ce.bench.workload import invented_requests
from h2ce.client.calls import triton_inputs, typed_errors
from h2ce.serve.address import Address
from h2ce.serve.supervisor import SHARED_MEMORY

[USUAL] = invented_requests(count=1)
ANSWERED = "answered"


@dataclass(frozen=True)
class Served:
    command: subprocess.Popen[str]
    url: str

    @property
    def processes(self) -> list[psutil.Process]:
        """Triton, and then its steps."""
        return list(psutil.Process(self.command.pid).children(recursive=True))

    def memory_mb(self) -> tuple[int, int]:
        """In all its processes, and of that in shared memory."""
        own = sum(process.memory_full_info().pss for process in self.processes)
        mapped = {Path(region.path) for region in self.processes[0].memory_maps()}
        shared = sum(path.stat().st_size for path in mapped if path.parent == SHARED_MEMORY)
        return own // 10**6, shared // 10**6


@contextmanager
def served(repository: Path, address: Address | None = None) -> Iterator[Served]:
    address = address or Address.on_free_ports()
    ports = [f"--{service}-port={port}" for service, (_, port) in address.listeners.items()]
    command = [sys.executable, "-m", "h2ce", "serve", str(repository), *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            require(any(line.startswith("Ready") for line in process.stderr or ()), "no server")
            yield Served(process, address.grpc_url)
        finally:
            process.terminate()


class Call(NamedTuple):
    outcome: str
    """ANSWERED, or the name of the error."""
    seconds: float
    answer: Any


async def timed(call: Awaitable[Any]) -> Call:
    start = time.monotonic()
    try:
        outcome, answer = ANSWERED, await call
    except H2ceError as error:
        outcome, answer = type(error).__name__, str(error)
    return Call(outcome, time.monotonic() - start, answer)


async def bare_call(url: str, tensors: Any, seconds: float) -> Any:
    """As any Triton client sends it: unchecked, and with a deadline that only gRPC knows of."""
    async with triton.InferenceServerClient(url) as client:
        with typed_errors(url):
            return await client.infer("rerank", triton_inputs(tensors), client_timeout=seconds)


def largest_change(rankings: Sequence[Ranking], expected: Ranking) -> float:
    def logits(ranking: Ranking) -> Any:
        return np.array([result.pointwise for result in sorted(ranking, key=lambda r: r.index)])

    return max((float(abs(logits(each) - logits(expected)).max()) for each in rankings), default=0)


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {fault}")
