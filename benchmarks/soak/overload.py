"""More work than the server can do, and input past its limits."""

import asyncio
import math
import resource
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import psutil
from rig import ANSWERED, USUAL, Call, bare_call, largest_change, require, served, timed

from h2ce import AsyncClient
from h2ce.api.limits import MAX_CANDIDATES, MAX_TOP_K
from h2ce.bench.load import closed_loop, open_loop
from h2ce.bench.workload import invented_requests
from h2ce.serve.scratch import MIN_SHARED_MEMORY

BURST, DEADLINE_SECONDS, SECONDS_TO_RECOVER = 200, 10, 10
OVERLOAD, OVERLOADED_SECONDS = 3, 45
SIZES, MIXED_OVERLOADS, MIXED_TIMEOUT_SECONDS = (3, 100, 300), (2, 10), 20
[LARGEST] = invented_requests(count=1, candidates=max(SIZES))
OPEN_FILES, IDLE_CONNECTIONS = 1024, 1100
SMALL, SMALL_BURST, SLOW_SECONDS, SECONDS_TO_SETTLE = 8, 6, 28, 2
SPARE_MEMORY = 512 * 2**20
ARGUMENTS = USUAL.query, USUAL.candidates, USUAL.position


async def burst(repository: Path) -> str:
    reports = []
    with served(repository) as server:
        async with (
            AsyncClient(server.url, DEADLINE_SECONDS, retries=0) as ours,
            AsyncClient(server.url, retries=100) as patient,
        ):
            alone = await timed(patient.rerank(*ARGUMENTS))
            tensors = USUAL.encoded().to_tensors()
            senders: dict[str, Callable[[], Awaitable[Any]]] = {
                "h2ce": lambda: ours.rerank(*ARGUMENTS),
                "bare": lambda: bare_call(server.url, tensors, DEADLINE_SECONDS),
            }
            for name, send in senders.items():
                calls = await asyncio.gather(*(timed(send()) for _ in range(BURST)))
                after = await timed(patient.rerank(*ARGUMENTS))
                refused = [each.seconds for each in calls if each.outcome == "OverloadedError"]
                reports.append(
                    f"{name} client: {dict(Counter(each.outcome for each in calls))}; refusals in "
                    f"{median(refused):.2f} s, at most {max(refused):.2f}; the next request took "
                    f"{after.seconds:.1f} s, against {alone.seconds:.1f} alone"
                )
                answers = [c.answer for c in calls if c.outcome == ANSWERED and name == "h2ce"]
                require(
                    largest_change([*answers, after.answer], alone.answer) < 0.1, "wrong scores"
                )
                require(2 * len(refused) > BURST, reports[-1])
                require(after.seconds < alone.seconds + SECONDS_TO_RECOVER, reports[-1])
    return "\n  ".join(reports)


async def sustained(repository: Path) -> str:
    with served(repository) as server:
        async with AsyncClient(server.url, DEADLINE_SECONDS, retries=0) as client:
            start = time.monotonic()
            await closed_loop(lambda _: client.rerank(*ARGUMENTS), callers=2, count=8)
            capacity = 8 / (time.monotonic() - start)
            rate = OVERLOAD * capacity
            count, start = round(rate * OVERLOADED_SECONDS), time.monotonic()
            # open_loop stops at its first misses, and here they are the point.
            calls = []

            async def send(_: int) -> None:
                calls.append(await timed(client.rerank(*ARGUMENTS)))

            await open_loop(send, rate, count, bound_ms=2000 * DEADLINE_SECONDS)
            answered = [each.seconds for each in calls if each.outcome == ANSWERED]
            share = len(answered) / (time.monotonic() - start) / capacity
    report = (
        f"{rate:.2f} a second, against a capacity of {capacity:.2f}: "
        f"{dict(Counter(each.outcome for each in calls))}; answered at {share:.0%} of capacity, "
        f"in {median(answered):.1f} s, at most {max(answered):.1f}"
    )
    require(share > 0.7, report)
    return report


async def mixed_sizes(repository: Path) -> str:
    """Each size brings an equal share of the work, by its cost on a server kept busy with it.

    A shared machine's speed drifts, so the costs are measured before and after each load.
    """
    reports = []
    with served(repository) as server:
        before = await _costs(server.url)
        for load, timeout in product(MIXED_OVERLOADS, (MIXED_TIMEOUT_SECONDS, None)):
            async with AsyncClient(server.url, timeout, retries=0) as client:
                calls, seconds = await _mixed_load(client, before, load)
            after = await _costs(server.url)
            shares = {size: (before[size] + after[size]) / 2 / seconds for size in SIZES}
            reports.append(_judged(f"{load} times, timeout {timeout}", calls, shares))
            before = after
    return "\n  ".join(reports)


async def _costs(url: str) -> dict[int, float]:
    async with AsyncClient(url, retries=0) as client:
        return {size: await _seconds_for_each(client, size) for size in SIZES}


async def _seconds_for_each(client: AsyncClient, size: int) -> float:
    callers, start = 16 if size < 100 else 2, time.monotonic()
    await closed_loop(lambda _: _send(client, size), callers, count=4 * callers)
    return (time.monotonic() - start) / (4 * callers)


def _send(client: AsyncClient, size: int) -> Awaitable[Any]:
    return client.rerank(LARGEST.query, LARGEST.candidates[:size], LARGEST.position)


async def _mixed_load(
    client: AsyncClient, cost: dict[int, float], load: int
) -> tuple[dict[int, list[Call]], float]:
    calls: dict[int, list[Call]] = {size: [] for size in cost}

    async def send(size: int, _: int) -> None:
        calls[size].append(await timed(_send(client, size)))

    rates, start = {size: load / len(cost) / cost[size] for size in cost}, time.monotonic()
    await asyncio.gather(
        *(
            open_loop(partial(send, size), rate, round(rate * OVERLOADED_SECONDS), math.inf)
            for size, rate in rates.items()
        )
    )
    return calls, time.monotonic() - start


def _judged(load: str, calls: dict[int, list[Call]], share_of_one: dict[int, float]) -> str:
    parts, shares = [], []
    for size, own in calls.items():
        answered = [each.seconds for each in own if each.outcome == ANSWERED]
        shares.append(len(answered) * share_of_one[size])
        parts.append(
            f"{size} places: {dict(Counter(each.outcome for each in own))}, {shares[-1]:.0%} of "
            f"capacity, within {max(answered, default=math.nan):.1f} s"
        )
    report = f"{load}: {sum(shares):.0%} in all; {'; '.join(parts)}"
    require(sum(shares) >= 0.9 and min(shares) > 0.3 / len(shares), report)
    return report


async def connections(repository: Path) -> str:
    """More idle connections than the server may open files, on each port that callers use."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    body = {"query": USUAL.query, "candidates": USUAL.candidates[:3]}
    with served(repository, wrapper=["prlimit", f"--nofile={OPEN_FILES}"]) as server:
        async with httpx.AsyncClient(trust_env=False) as http:
            for url in [server.api, server.url] * 3:
                with ExitStack() as idle:
                    port = int(url.rpartition(":")[2])
                    for _ in range(IDLE_CONNECTIONS):
                        idle.enter_context(socket.create_connection(("127.0.0.1", port)))
                    await asyncio.sleep(1)
                    answer = await http.post(f"{server.api}/rerank", json=body)
                    require(answer.is_success, answer.text)
                async with AsyncClient(server.url) as newcomer:
                    require(await newcomer.rerank("bar", ["Sol"]), "no answer afterwards")
        lines = len(server.log)
    return f"6 bursts of {IDLE_CONNECTIONS:,}: every request was answered; {lines} lines of log"


async def slowdown(repository: Path) -> str:
    """Bursts of small requests that all fit their timeouts, after a start and a slow spell."""
    with served(repository) as server:
        async with AsyncClient(server.url, retries=0) as client:
            at_start, reports = server.pace(), []
            seconds = min([(await timed(_send(client, SMALL))).seconds for _ in range(3)])

            async def bursts(when: str) -> None:
                ask = partial(client.rerank, LARGEST.query, LARGEST.candidates[:SMALL])
                outcomes = Counter[str]()
                for _ in range(8):
                    calls = (
                        timed(ask(timeout=3 * SMALL_BURST * seconds)) for _ in range(SMALL_BURST)
                    )
                    outcomes.update(each.outcome for each in await asyncio.gather(*calls))
                    await asyncio.sleep(0.5)
                reports.append(f"{when}: {dict(outcomes)}, at a pace of {server.pace():.0f}")
                require(list(outcomes) == [ANSWERED], reports[-1])

            await bursts("after the start")
            await closed_loop(lambda _: _send(client, 100), callers=2, count=16)
            reports.append(f"pace at the start {at_start:.0f}, and under load {server.pace():.0f}")
            require(0.67 < at_start / server.pace() < 1.5, reports[-1])
            throttling = asyncio.create_task(_throttle(server.processes))
            while not throttling.done():
                await _send(client, SMALL)
            reports.append(f"pace on a tenth of the processor {server.pace():.0f}")
            await asyncio.sleep(SECONDS_TO_SETTLE)
            await bursts(f"{SECONDS_TO_SETTLE} s after that")
    return "\n  ".join(reports)


async def _throttle(processes: list[psutil.Process]) -> None:
    for _ in range(10 * SLOW_SECONDS):
        for process in processes:
            process.suspend()
        await asyncio.sleep(0.09)
        for process in processes:
            process.resume()
        await asyncio.sleep(0.01)


async def limits(repository: Path) -> str:
    """Each step may take only so much more memory than it has at rest."""
    too_much = {
        "a 64 MiB candidate": [b'"%s"' % (b"a" * 2**26)],
        "64 MiB in 1,000 candidates": [b'"%s"' % (b"a" * 2**16)] * 1000,
        "200,000 candidates": [b'"a"'] * 200_000,
    }
    reports = []
    with served(repository) as server:
        for step in server.processes[1:]:
            step.rlimit(resource.RLIMIT_DATA, [step.memory_info().data + SPARE_MEMORY] * 2)
        async with AsyncClient(server.url) as client:
            places = [f"{number} " + "long " * 3200 for number in range(MAX_CANDIDATES)]
            call = await timed(client.rerank("bar " * 4096, places, top_k=MAX_TOP_K))
            require(call.outcome == ANSWERED, call.answer)
            reports.append(f"the largest request: {call.seconds:.0f} s; MB {server.memory_mb()}")
            for name, candidates in too_much.items():
                tensors = {"QUERY": [b"bar"], "CANDIDATES": candidates}
                arrays = {key: np.array(texts, object) for key, texts in tensors.items()}
                call = await timed(bare_call(server.url, arrays, 60))
                require("past the limit" in str(call.answer), f"{name}: {call.answer}")
                reports.append(f"{name}: refused in {call.seconds:.2f} s")
            huge = arrays | {"CANDIDATES": np.array([b"a" * 200_000_000], object)}
            call, (_, shared) = await timed(bare_call(server.url, huge, 60)), server.memory_mb()
            reports.append(f"200 MB: refused in {call.seconds:.2f} s; {shared} MB of shared memory")
            require(call.outcome != ANSWERED and shared * 10**6 < MIN_SHARED_MEMORY, reports[-1])
            require(await client.rerank("bar", ["Sol"]), "no answer afterwards")
    return "\n  ".join(reports)
