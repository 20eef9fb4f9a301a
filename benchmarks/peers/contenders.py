"""h2ce and its peers behind one interface, each in processes of its own."""

import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import Any, NamedTuple, Self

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
    order: list[int]

    @classmethod
    def of(cls, seconds: float, logits: list[float]) -> Self:
        return cls(seconds, logits, sorted(range(len(logits)), key=lambda index: -logits[index]))


@dataclass
class Contender:
    name: str
    precision: str
    pid: int
    ask: Callable[[Case, int], Answer]
    batch_size: int = 0
    """0 where there is no such setting."""
    every: int = 1
    """A slow one runs only on every so many requests."""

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
def h2ce_server(precision: str, repository: Path) -> Iterator[tuple[Contender, Contender]]:
    """Exact, and with the model's cascade."""
    address = Address.on_free_ports()
    with running_server(repository, address) as triton, Client(address.grpc_url) as client:

        def ask(exact: bool, case: Case, _: int) -> Answer:
            start, request = time.perf_counter(), case.request
            ranking = client.rerank(
                request.query, request.candidates, request.position, exact=exact
            )
            seconds = time.perf_counter() - start
            logits = [each.pointwise for each in sorted(ranking, key=lambda each: each.index)]
            return Answer(seconds, logits, ranking.order)

        exact = Contender("h2ce, exact", precision, triton.pid, partial(ask, True))
        for _ in _thawed_after(exact):
            yield exact, replace(exact, name="h2ce, cascade", ask=partial(ask, False))


@contextmanager
def earlier_h2ce(python: Path, repository: Path) -> Iterator[Contender]:
    """Another release's `starter`, through its own server and client."""
    address = Address.on_free_ports()
    if not repository.exists():
        subprocess.run([python, "-m", "h2ce", "export", "starter", repository], check=True)
    program = Path(__file__).with_name("earlier_h2ce.py")
    ports = [f"--{service}-port={port}" for service, (_, port) in address.listeners.items()]
    with _worker([python, program, repository, address.grpc_url, *ports]) as (pid, send):

        def ask(case: Case, _: int) -> Answer:
            return Answer(
                *send([case.request.query, case.request.candidates, case.request.position])
            )

        yield from _thawed_after(Contender("The earlier release", "fp32", pid, ask))


@contextmanager
def _worker(command: Sequence[str | Path]) -> Iterator[tuple[int, Callable[[object], Any]]]:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:

        def send(question: object) -> Any:
            assert worker.stdout is not None
            print(json.dumps(question), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        yield worker.pid, send


@contextmanager
def in_process(
    name: str, precision: str, python: Path, peer: str, model: str
) -> Iterator[Contender]:
    with _worker([python, Path(__file__).with_name("worker.py"), peer, model, precision]) as (
        pid,
        send,
    ):

        def ask(case: Case, batch_size: int) -> Answer:
            return Answer.of(*send([case.query, case.texts, batch_size]))

        yield from _thawed_after(Contender(name, precision, pid, ask, batch_size=32))


def infinity(
    precision: str, program: Path, model: str, batch_size: int
) -> AbstractContextManager[Contender]:
    dtype = {"fp32": "float32", "bf16": "bfloat16"}[precision]
    options = f"v2 --model-id {model} --engine torch --device cpu --log-level warning "
    # BetterTransformer is gone from the releases of Optimum that suit this transformers.
    options += f"--dtype {dtype} --batch-size {batch_size} --no-bettertransformer --no-model-warmup"
    return _http_server("Infinity", precision, [program, *options.split()])


def llama_cpp(
    precision: str, program: Path, python: Path, model: str, folder: Path
) -> AbstractContextManager[Contender]:
    """A slot holds one pair, so there are as many as fill a batch."""
    weights = folder / f"{precision}.gguf"
    subprocess.run(
        [python, Path(__file__).with_name("to_gguf.py"), model, weights, precision], check=True
    )
    options = "--reranking --parallel 16 --ctx-size 4096 --ubatch-size 512 --log-disable --offline"
    return _http_server("llama.cpp", precision, [program, "--model", weights, *options.split()])


@contextmanager
def _http_server(name: str, precision: str, command: Sequence[str | Path]) -> Iterator[Contender]:
    port = Address.on_free_ports().http_port
    no_telemetry = os.environ | {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}

    def ask(case: Case, _: int) -> Answer:
        body = {"query": case.query, "documents": case.texts, "raw_scores": True}
        start, headers = time.perf_counter(), {"Content-Type": "application/json"}
        url = f"http://127.0.0.1:{port}/rerank"
        with urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(body).encode(), headers)
        ) as r:
            results = sorted(json.load(r)["results"], key=lambda each: each["index"])
        return Answer.of(time.perf_counter() - start, [each["relevance_score"] for each in results])

    listening = "--host", "127.0.0.1", "--port", str(port)
    with subprocess.Popen([*command, *listening], env=no_telemetry) as server:
        try:
            while server.poll() is None and not _is_healthy(port):
                time.sleep(1)
            yield from _thawed_after(Contender(name, precision, server.pid, ask))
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
