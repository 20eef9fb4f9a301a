"""Prove a GPU deployment, from a model to a server under load, and write a report of each step.

It needs Docker, a GPU, and h2ce[export]. Its requests are invented, so the report holds no user's
data, and can go with a bug report.
"""

import argparse
import os
import platform
import secrets
import shlex
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2ce import Client, H2ceError, Ranking, Reranker, UnavailableError
from h2ce.api.target import TOLERANCE
from h2ce.bench.workload import invented_requests
from h2ce.data.files.requests import Request
from h2ce.serve.address import Address

_HERE = Path(__file__).resolve().parent
_REQUESTS, _PLACES, _TOP_K = 8, 32, 4  # Few, since the CPU ranks them too.
_CALLERS, _ROUNDS = 8, 25
_LEAST_LOGITS = 4  # That it takes to move a chance by 1: the sigmoid's slope is at most a quarter.
_START_SECONDS, _STOP_SECONDS, _LINES_KEPT = 600, 60, 60


class Probe(NamedTuple):
    """A request, with the CPU's answer."""

    request: Request
    is_exact: bool
    expected: Ranking

    def error_of(self, actual: Ranking) -> float:
        """In logits. Near ties fall either way, so the order is no test."""
        stages = [{one.index: one for one in each if one.stage} for each in (self.expected, actual)]
        both = [i for i in stages[0] if i in stages[1]]
        errors = [stages[0][i].pointwise - stages[1][i].pointwise for i in both]
        if 2 * len(both) < len(stages[0]):
            return np.inf  # The screens disagree on most of the survivors.
        if self.is_exact:
            theirs, ours = (dict(_chances(each)) for each in (self.expected, actual))
            errors += [
                _LEAST_LOGITS * (ours[pair] - theirs[pair]) for pair in theirs if pair in ours
            ]
        return float(np.abs(errors).max())


def _chances(ranking: Ranking) -> Iterator[tuple[tuple[int, int], float]]:
    for a, row in zip(ranking.order, ranking.preferences, strict=False):
        yield from (((a, b), chance) for b, chance in zip(ranking.order, row, strict=False))


def _ask(ranker: Client | Reranker, request: Request, is_exact: bool) -> Ranking:
    top_k = _TOP_K if is_exact else None
    return ranker.rerank(request.query, request.candidates, request.position, top_k, exact=is_exact)


class Proof:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self._options, self._stack, self._work = options, stack, options.work.resolve()
        self._container, self._port = (
            f"h2ce-{secrets.token_hex(4)}",
            Address.on_free_ports().grpc_port,
        )
        self._client = stack.enter_context(Client(f"127.0.0.1:{self._port}", 60, retries=0))
        self._calibration = [f"--calibration={options.calibration}"] * bool(options.calibration)
        self.server_log = self._work / "server.log"

    def steps(self) -> dict[str, Callable[[], str]]:
        return {
            "Machine": self.describe,
            "Export": self.export,
            "Image and plans": self.build,
            "Serving": self.serve,
            "Parity with the CPU": self.compare,
            "Concurrent callers": self.compare_at_once,
            "perf_analyzer": self.measure,
            "Stopping": self.stop,
        }

    def describe(self) -> str:
        if missing := [each for each in ("docker", "nvidia-smi") if not shutil.which(each)]:
            raise H2ceError(f"It needs Docker and NVIDIA's driver, and there is no {missing[0]}.")
        own = f"h2ce {version('h2ce')}, Python {platform.python_version()}, {platform.platform()}"
        gpus = "--query-gpu=name,driver_version,memory.total,memory.used", "--format=csv"
        return "\n".join(
            [
                own,
                _run("docker", "version", "--format=Docker {{.Server.Version}}"),
                _run("nvidia-smi", *gpus),
            ]
        )

    def export(self) -> str:
        options = self._options
        chosen = "--engine=onnxruntime", "--device=cuda", f"--precision={options.precision}"
        format = [f"--format={options.format}"] * bool(options.format)
        arguments = options.model, self._work / "onnx", *chosen, *format, *self._calibration
        return _run(sys.executable, "-m", "h2ce", "export", *arguments)

    def build(self) -> str:
        more = self._calibration + ["--cuda-graphs"] * self._options.cuda_graphs
        return _run(_HERE / "to_tensorrt.sh", self._work / "onnx", self._work / "plans", *more)

    def serve(self) -> str:
        command = [
            *("docker", "run", "--rm", "--name", self._container, "--gpus=1", "--shm-size=2g"),
            *(
                "--user",
                f"{os.getuid()}:{os.getgid()}",
                "--publish",
                f"127.0.0.1:{self._port}:8001",
            ),
            *("--volume", f"{self._work / 'plans'}:/models:ro", "h2ce"),
        ]
        log = self._stack.enter_context(self.server_log.open("w"))
        self._server = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        self._stack.callback(self._end_server)
        start = time.monotonic()
        while self._server.poll() is None and time.monotonic() < start + _START_SECONDS:
            with suppress(UnavailableError):
                self._client.rerank("ready", [])  # Answered once every engine has been checked.
                return f"Ready in {time.monotonic() - start:.0f} s."
            time.sleep(0.5)
        raise H2ceError("The server did not come up. Its log is below.")

    def compare(self) -> str:
        cpu = Reranker(self._options.model, self._options.format)
        asked = product(invented_requests(_REQUESTS, _PLACES), (True, False))
        self._probes = [Probe(*each, _ask(cpu, *each)) for each in asked]
        return self._judged(list(map(self._error, self._probes)))

    def compare_at_once(self) -> str:
        """The requests differ and have nearly one shape, which is how stale scores would show."""
        with ThreadPoolExecutor(_CALLERS) as pool:
            return self._judged(list(pool.map(self._error, self._probes * _ROUNDS)))

    def measure(self) -> str:
        target = "--file", _HERE / "Dockerfile", "--target=measuring", "--tag=h2ce-measuring"
        _run("docker", "build", *target, _HERE.parent)
        beside = f"--network=container:{self._container}", "--gpus=1", "h2ce-measuring"
        sweep = "--option=--concurrency-range=1:9:4", "--option=--measurement-request-count=300"
        return _run("docker", "run", "--rm", *beside, "perf-analyzer", *sweep)

    def stop(self) -> str:
        if status := self._end_server():
            raise H2ceError(f"The server ended with status {status}.")
        return "The server stopped in good order."

    def _end_server(self) -> int:
        if self._server.poll() is None:
            subprocess.run(
                ["docker", "stop", "-t", str(_STOP_SECONDS), self._container], capture_output=True
            )
        with suppress(subprocess.TimeoutExpired):
            return self._server.wait(_STOP_SECONDS)
        self._server.kill()
        return self._server.wait()

    def _error(self, probe: Probe) -> float:
        return probe.error_of(_ask(self._client, probe.request, probe.is_exact))

    def _judged(self, errors: list[float]) -> str:
        limit = TOLERANCE[self._options.precision]
        wrong = sum(not error <= limit for error in errors)
        outcome = f"{wrong} of {len(errors)} answers were off by over {limit}, and the most was "
        outcome += f"{np.max(errors):.2g}."
        if wrong:
            raise H2ceError(outcome)
        return outcome


def _run(*command: str | Path) -> str:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    output = f"$ {shlex.join(map(str, command))}\n{_end_of(done.stdout)}"
    if done.returncode:
        raise H2ceError(f"{output}\nIt ended with status {done.returncode}.")
    return output


def _end_of(output: str) -> str:
    return "\n".join(output.splitlines()[-_LINES_KEPT:])


def prove(options: argparse.Namespace) -> bool:
    """The report is written after each step, and ends at the first that fails."""
    options.work.mkdir(parents=True, exist_ok=True)
    path, has_passed = options.work / "report.md", True
    with path.open("w", encoding="utf-8") as report, ExitStack() as stack:

        def note(heading: str, text: str) -> None:
            lines = text.replace(str(Path.home()), "~").splitlines()
            print(f"## {heading}\n", *(f"    {line}" for line in lines), "", sep="\n", file=report)
            report.flush()

        proof = Proof(options, stack)
        proof.server_log.write_text("")
        for name, step in proof.steps().items():
            print(f"{name} ...", file=sys.stderr)
            try:
                note(f"{name}: passed", step())
            except Exception as error:
                is_plain = isinstance(error, H2ceError | OSError)
                note(f"{name}: FAILED", cause := str(error) if is_plain else traceback.format_exc())
                print(cause, file=sys.stderr)
                has_passed = False
                break
        stack.close()
        note("The server's log", _end_of(proof.server_log.read_text(errors="replace")))
    print(f"{'Every step passed' if has_passed else 'It failed'}. The report is {path}.")
    return has_passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="starter")
    parser.add_argument("--format", help="a plain cross-encoder needs it")
    parser.add_argument("--precision", default="fp16", choices=["fp16", "fp32", "int8", "fp8"])
    parser.add_argument("--calibration", help="for 8 bits: requests like those to be served")
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--work", type=Path, default=Path("build/proof"), help="for all its files")
    sys.exit(not prove(parser.parse_args()))


if __name__ == "__main__":
    main()
