"""Ways to send requests, and the latencies that they give."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from random import Random

from h2ce.api.errors import H2ceError

Send = Callable[[int], Awaitable[object]]
"""Sends the workload's nth request, and raises an H2ceError if it fails."""
MISS_SHARE = 0.01


@dataclass(frozen=True)
class Sample:
    scheduled_s: float
    """When it was due, from the start of its run."""
    latency_ms: float
    """From when it was due. So a stall also counts against the requests that it held back."""
    error: str | None

    def misses(self, bound_ms: float) -> bool:
        return self.error is not None or self.latency_ms > bound_ms


async def closed_loop(send: Send, callers: int, count: int) -> list[Sample]:
    """Each caller sends its next request once its last is answered."""
    start, numbers = time.perf_counter(), iter(range(count))

    async def caller() -> list[Sample]:
        return [await _timed(send, number, start, time.perf_counter()) for number in numbers]

    by_caller = await asyncio.gather(*(caller() for _ in range(callers)))
    return sorted((each for own in by_caller for each in own), key=lambda each: each.scheduled_s)


async def open_loop(send: Send, rate: float, count: int, bound_ms: float) -> list[Sample]:
    """Poisson arrivals, whatever the server does. It stops early once the p99 bound is lost."""
    random, misses = Random(0), 0
    # Given their count, Poisson arrivals are uniform in time. So the rate sent is the rate stated.
    arrivals = sorted(random.uniform(0, count / rate) for _ in range(count))
    start = time.perf_counter()

    async def one(number: int, due: float) -> Sample:
        nonlocal misses
        timed = asyncio.create_task(_timed(send, number, start, due))
        # A miss counts as soon as it is one, or a stalled server would be sent the whole run.
        await asyncio.wait([timed], timeout=max(0, due + bound_ms / 1000 - time.perf_counter()))
        misses += not timed.done() or timed.result().misses(bound_ms)
        return await timed

    sent = []
    for number, arrival in enumerate(arrivals):
        await asyncio.sleep(start + arrival - time.perf_counter())
        if misses > MISS_SHARE * count:
            break
        sent.append(asyncio.create_task(one(number, start + arrival)))
    return await asyncio.gather(*sent)


def percentile_ms(samples: Sequence[Sample], percent: int) -> float:
    """By nearest rank. A failed request counts as one that never came back."""
    ordered = sorted(math.inf if each.error else each.latency_ms for each in samples)
    return ordered[max(0, math.ceil(percent * len(ordered) / 100) - 1)]


def confidence_in_p99(count: int, misses: int) -> float:
    """The chance that a server which misses 1% would have missed more: 0.99 for 0 of 459."""
    chance = no_more = (1 - MISS_SHARE) ** count
    for seen in range(misses):
        chance *= (count - seen) / (seen + 1) * MISS_SHARE / (1 - MISS_SHARE)
        no_more += chance
    return max(0.0, 1 - no_more)


async def _timed(send: Send, number: int, start: float, due: float) -> Sample:
    error = None
    try:
        await send(number)
    except H2ceError as failure:
        error = f"{type(failure).__name__}: {failure}"
    return Sample(due - start, 1000 * (time.perf_counter() - due), error)
