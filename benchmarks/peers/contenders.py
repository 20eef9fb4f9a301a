"""h2ce and its peers behind one interface, each in processes of its own."""

import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import NamedTuple

import psutil

from h2ce import Client
from h2ce.data.files.requests import Request
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server


class Case(NamedTuple):
    request: Request
    query: str
    texts: list[str]
    """The query and candidates as the format renders them, which is what peers are given."""


class Answer(NamedTuple):
    seconds: float
    logits: list[float]


@dataclass
class Contender:
    name: str
    precision: str
    pid: int
    ask: Callable[[Case, int], Answer]
    batch_size: int = 0
    """0 for h2ce, which has no such setting."""

    def run(self, case: Case) -> Answer:
        """It is frozen between its turns, so that its idle threads take nothing from the others."""
        self.signal(SIGCONT)
        answer = self.ask(case, self.batch_size)
        self.signal(SIGSTOP)
        return answer

    def signal(self, number: int) -> None:
        root = psutil.Process(self.pid)
        for process in (root, *root.children(recursive=True)):
            process.send_signal(number)


@contextmanager
def h2ce_server(name: str, precision: str, repository: Path) -> Iterator[Contender]:
    address = Address.on_free_ports()
    with running_server(repository, address) as triton, Client(address.grpc_url) as client:

        def ask(case: Case, _: int) -> Answer:
            start = time.perf_counter()
            ranking = client.rerank(
                case.request.query, case.request.candidates, case.request.position
            )
            seconds = time.perf_counter() - start
            return Answer(
                seconds, [each.pointwise for each in sorted(ranking, key=lambda r: r.index)]
            )

        yield from _thawed_after(Contender(name, precision, triton.pid, ask))


@contextmanager
def in_process(
    name: str, precision: str, python: Path, peer: str, model: str
) -> Iterator[Contender]:
    command = [str(python), str(Path(__file__).with_name("worker.py")), peer, model, precision]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:

        def ask(case: Case, batch_size: int) -> Answer:
            assert worker.stdout is not None
            print(json.dumps([case.query, case.texts, batch_size]), file=worker.stdin, flush=True)
            return Answer(*json.loads(worker.stdout.readline()))

        yield from _thawed_after(Contender(name, precision, worker.pid, ask, batch_size=32))


@contextmanager
def infinity(precision: str, program: Path, model: str, batch_size: int) -> Iterator[Contender]:
    port = Address.on_free_ports().http_port
    dtype = {"fp32": "float32", "bf16": "bfloat16"}[precision]
    options = f"--host 127.0.0.1 --port {port} --model-id {model} --engine torch --device cpu "
    # BetterTransformer is gone from the releases of Optimum that suit this transformers.
    options += f"--dtype {dtype} --batch-size {batch_size} --no-bettertransformer --no-model-warmup"
    no_telemetry = os.environ | {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}

    def ask(case: Case, _: int) -> Answer:
        body = {"query": case.query, "documents": case.texts, "raw_scores": True}
        start, headers = time.perf_counter(), {"Content-Type": "application/json"}
        url = f"http://127.0.0.1:{port}/rerank"
        with urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(body).encode(), headers)
        ) as r:
            results = sorted(json.load(r)["results"], key=lambda each: each["index"])
        return Answer(time.perf_counter() - start, [each["relevance_score"] for each in results])

    command = [str(program), "v2", *options.split(), "--log-level", "warning"]
    with subprocess.Popen(command, env=no_telemetry) as server:
        try:
            while server.poll() is None and not _is_healthy(port):
                time.sleep(1)
            yield from _thawed_after(Contender("Infinity", precision, server.pid, ask, batch_size))
        finally:
            server.terminate()


def _is_healthy(port: int) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
        return True
    return False


def _thawed_after(contender: Contender) -> Iterator[Contender]:
    try:
        yield contender
    finally:
        contender.signal(SIGCONT)
