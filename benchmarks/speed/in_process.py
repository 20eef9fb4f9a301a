"""`starter` in process, as it is and exported: its start-up, its command and a request.

python benchmarks/speed/in_process.py REPOSITORY requests.jsonl [PYTHON OF AN EARLIER RELEASE]
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

_REQUESTS, _ROUNDS = 8, 2
SAMPLE = Path(__file__).parents[2] / "client/request.json"


def measure(model: str, path: str) -> None:
    """In a process of its own, so that the imports count."""
    start = time.perf_counter()
    from h2ce import Reranker

    rerank, seconds = Reranker(model).rerank, [time.perf_counter() - start]
    for request in map(json.loads, Path(path).read_bytes().splitlines()[:_REQUESTS]):
        start = time.perf_counter()
        rerank(request["query"], request["candidates"], request.get("position"))
        seconds.append(time.perf_counter() - start)
    print(json.dumps([seconds[0], sum(seconds[1:]) / _REQUESTS]))


def seconds_of(python: str, model: str, path: str) -> list[float]:
    start, source = time.perf_counter(), "--model" if model == "starter" else "--repository"
    subprocess.check_output([python, "-m", "h2ce", "rerank", SAMPLE, source, model])
    command = time.perf_counter() - start
    return [command, *json.loads(subprocess.check_output([python, __file__, "-", model, path]))]


def main(repository: str, path: str, earlier: str | None = None) -> None:
    ways = {"not exported": (sys.executable, "starter"), "exported": (sys.executable, repository)}
    ways |= {"the earlier release, not exported": (earlier, "starter")} if earlier else {}
    rounds = [[seconds_of(*way, path) for way in ways.values()] for _ in range(_ROUNDS)]
    for name, *samples in zip(ways, *rounds, strict=True):
        command, start, request = map(median, zip(*samples, strict=True))
        print(f"{name}: command {command:.1f} s, start-up {start:.1f} s, request {request:.2f} s")


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1] == "-" else main(*sys.argv[1:])
