"""A real `h2ce serve`, and ways to call it and to watch it."""

import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil
import tritonclient.grpc.aio as triton

from h2ce import H2ceError, Ranking
from h2ce.bench.workload import invented_requests
from h2ce.client.calls import triton_inputs, typed_errors
from h2ce.serve.address import Address
from h2ce.serve.scratch import SHARED_MEMORY

[USUAL] = invented_requests(count=1)
ANSWERED = "answered"


@dataclass(frozen=True)
class Served:
    command: subprocess.Popen[str]
    address: Address
    api: str
    log: list[str]
    """What it has logged since it was ready."""

    @property
    def processes(self) -> list[psutil.Process]:
        """Triton, and then its steps."""
        return list(psutil.Process(self.command.pid).children(recursive=True))

    @property
    def url(self) -> str:
        return self.address.grpc_url

    def pace(self) -> float:
        page = httpx.get(f"http://127.0.0.1:{self.address.metrics_port}/metrics", trust_env=False)
        return float(page.text.partition("\nh2ce_pace_tokens_per_second ")[2].split()[0])

    def memory_mb(self) -> tuple[int, int]:
        """In all its processes, and of that in shared memory."""
        own = sum(process.memory_full_info().pss for process in self.processes)
        mapped = {Path(region.path) for region in self.processes[0].memory_maps()}
        shared = sum(path.stat().st_size for path in mapped if path.parent == SHARED_MEMORY)
        return own // 10**6, shared // 10**6


@contextmanager
def served(
    *repositories: Path,
    address: Address | None = None,
    wrapper: Sequence[str] = (),
    is_log_read: bool = True,
) -> Iterator[Served]:
    address, api_port = address or Address.on_free_ports(), Address.on_free_ports().http_port
    ports = [f"--{service}-port={port}" for service, (_, port) in address.listeners.items()]
    command = [*wrapper, sys.executable, "-m", "h2ce", "serve", *map(str, repositories), *ports]
    with subprocess.Popen(
        [*command, f"--rest-port={api_port}"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr is not None
            require(any(line.startswith("Ready") for line in process.stderr), "no server")
            log: list[str] = []
            if is_log_read:
                threading.Thread(target=log.extend, args=[process.stderr], daemon=True).start()
            yield Served(process, address, f"http://127.0.0.1:{api_port}", log)
        finally:
            process.terminate()
            process.wait()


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
