"""What serving costs beside the engines, and how time and memory grow to 1,000 candidates.

python benchmarks/serving_costs.py REPOSITORY REQUESTS
"""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil

from h2ce import Client
from h2ce.bench.server_view import ServerView
from h2ce.data.files.requests import Request, read_requests
from h2ce.export.repository import Repository
from h2ce.pipeline.layout import Stage
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server

MERGED = 10


def seconds(client: Client, request: Request, top_k: int | None = None) -> float:
    start = time.perf_counter()
    client.rerank(request.query, request.candidates, request.position, top_k)
    return time.perf_counter() - start


def print_overhead(client: Client, view: ServerView, requests: Sequence[Request]) -> None:
    """The client's latency, less the time that Triton says the two engine steps computed."""
    rows = []
    for request in requests:
        before, latency_ms = view.counters(), 1000 * seconds(client, request)
        steps = {name: each.compute_ms for name, each in view.step_times_since(before).items()}
        engines = sum(steps.pop(stage) for stage in Stage)
        rest = latency_ms - engines
        rows.append(
            {"not the engines": rest}
            | steps
            | {"the client, gRPC and hops": rest - sum(steps.values())}
        )
    for name in rows[0]:
        print(f"{name}: median {median(row[name] for row in rows):.1f} ms")


def peak_gigabytes(client: Client, requests: Sequence[Request]) -> float:
    """Of this process and the whole server, with shared pages counted once."""
    peak, processes = 0, [psutil.Process(), *psutil.Process().children(recursive=True)]
    with ThreadPoolExecutor(1) as pool:
        calls = [pool.submit(seconds, client, request) for request in requests]
        while wait(calls, timeout=0.2).not_done:
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))
    for call in calls:
        call.result()
    return peak / 1e9


def merged(requests: Sequence[Request]) -> Request:
    """Distinct places only, since equal ones are scored once and would flatter the figure."""
    places = {each["name"]: each for request in requests for each in request.candidates}
    return Request(requests[0].query, list(places.values())[:1000], position=requests[0].position)


def main(folder: str, path: str) -> None:
    requests = [request for _, request in read_requests(Path(path))]
    large, address = merged(requests), Address.on_free_ports()
    parts = [
        Request(large.query, large.candidates[part::MERGED], position=large.position)
        for part in range(MERGED)
    ]
    print(Repository.open(Path(folder)).manifest.target)
    with (
        running_server(Path(folder), address),
        Client(address.grpc_url) as client,
        closing(ServerView(address.grpc_url)) as view,
    ):
        print_overhead(client, view, requests)
        for each in (parts[:3], [large]):
            print(f"{len(each[0].candidates)} candidates: {peak_gigabytes(client, each):.2f} GB")
        ratios = [
            seconds(client, large, top_k=0) / sum(seconds(client, part, top_k=0) for part in parts)
            for _ in range(3)
        ]
        print(
            f"One request against {MERGED} with the same tokens: {median(ratios):.2f} times as long"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
