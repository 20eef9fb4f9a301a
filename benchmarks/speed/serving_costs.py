"""What serving costs beside the engines, and what large requests and long text cost others.

python benchmarks/speed/serving_costs.py REPOSITORY REQUESTS
"""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from statistics import median

import psutil
import stopwatch
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from h2ce import Client
from h2ce.api.contract import FRONT
from h2ce.bench.server_view import ServerView
from h2ce.client.calls import triton_inputs
from h2ce.data.files.requests import Request, read_requests
from h2ce.pipeline.layout import Stage
from h2ce.repository import Repository
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server

MERGED, TRIALS, TIMEOUT_SECONDS = 10, 8, 0.2


def seconds(
    client: Client, request: Request, top_k: int | None = None, exact: bool = False
) -> float:
    asked = request.query, request.candidates, request.position, top_k
    return stopwatch.seconds(lambda: client.rerank(*asked, exact=exact))


def print_overhead(client: Client, view: ServerView, requests: Sequence[Request]) -> None:
    """The client's latency, less the time that Triton says the engine steps computed."""
    rows, latencies = [], []
    for request in requests:
        before, latency_ms = view.counters(), 1000 * seconds(client, request)
        steps = {name: each.compute_ms for name, each in view.step_times_since(before).items()}
        engines = sum(steps.pop(stage, 0) for stage in Stage)
        rest = latency_ms - engines
        latencies.append(latency_ms)
        rows.append(
            {"not the engines": rest}
            | steps
            | {"the front, the client, gRPC and hops": rest - sum(steps.values())}
        )
    print(f"A usual request: median {median(latencies):.0f} ms")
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


def print_waits(client: Client, url: str, usual: Sequence[Request], large: Request) -> None:
    """In units of a usual request, timed just before each trial."""
    small = Request(large.query, large.candidates[:3], position=large.position)
    inputs, behind, late = triton_inputs(large.encoded().to_tensors()), [], []
    with ThreadPoolExecutor(1) as pool, InferenceServerClient(url) as bare:

        def time_out() -> None:
            with suppress(InferenceServerException):
                bare.infer(FRONT, inputs, timeout=round(TIMEOUT_SECONDS * 1e6))

        for trial in range(TRIALS):
            unit = median(seconds(client, each) for each in usual[trial::TRIALS][:4])
            ahead = pool.submit(seconds, client, large)
            time.sleep(0.01 + unit * trial / TRIALS / 2)  # So that it meets each part of a piece.
            behind.append(seconds(client, small) / unit)
            ahead.result()
            late.append((stopwatch.seconds(time_out) - TIMEOUT_SECONDS) / unit)
            seconds(client, small)  # It waits for the piece that was begun.
    for name, units in (("3 places just after 1,000", behind), ("A reply past its timeout", late)):
        print(f"{name}: median {median(units):.3f} usual requests, at most {max(units):.3f}")


def print_cut_text(client: Client, requests: Sequence[Request]) -> None:
    """Each text is timed beside one that is just long enough to fill the same tokens."""
    names = " ".join(each["name"] for request in requests for each in request.candidates)
    kinds = {
        "16 KB of names": (names[:15_000], 900),
        "131,000 '!'": ("!" * 131_000, 3200),
        "43,600 U+FDFA": ("\ufdfa" * 43_600, 70),
    }
    for kind, (text, enough) in kinds.items():
        long, cut = (
            Request("best cafe", [f"{number} {each}" for number in range(31)])
            for each in (text, text[:enough])
        )
        assert client.rerank(cut.query, cut.candidates[:1])[0].truncated
        ratios = [seconds(client, long) / seconds(client, cut) for _ in range(3)]
        print(f"31 names of {kind}: {median(ratios):.2f} times as long as when already cut")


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
            seconds(client, large, top_k=0, exact=True)
            / sum(seconds(client, p, top_k=0, exact=True) for p in parts)
            for _ in range(3)
        ]
        print(
            f"One request against {MERGED} with the same tokens: {median(ratios):.2f} times as long"
        )
        print_waits(client, address.grpc_url, requests, large)
        print_cut_text(client, requests)


if __name__ == "__main__":
    main(*sys.argv[1:])
