"""Many requests, after which the scores and the memory must be as they were."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from random import Random

from rig import USUAL, Served, largest_change, require, served

from h2ce import AsyncClient, Ranking
from h2ce.api.target import TOLERANCE
from h2ce.bench.load import closed_loop
from h2ce.bench.workload import invented_requests
from h2ce.repository import Repository

REQUESTS, CALLERS, PARTS = 10_000, 4, 5
MOST_GROWTH = 1.05


async def repeated(repository: Path) -> str:
    rankings: list[Ranking] = []
    with served(repository) as server:
        async with AsyncClient(server.url) as client:

            async def send(_: int) -> None:
                rankings.append(await client.rerank("bar", ["Sol", "Vela"], half_matrix=True))

            report = await _endure(server, send)
    require(len(rankings) == REQUESTS, "some failed")
    return f"{report}; {_check_scores(repository, rankings)}"


async def mixed(repository: Path) -> str:
    """Mostly small, to keep the run short. One in ten is bad, and one in fifty gives up at once."""
    pool, probes = invented_requests(count=50), []
    with served(repository) as server:
        async with AsyncClient(server.url) as client, AsyncClient(server.url, 0.004) as hasty:

            async def send(number: int) -> None:
                random = Random(number)
                request, chance = random.choice(pool), random.random()
                [most] = random.choices([3, 20, 100], [93, 6, 1])
                places = random.sample(request.candidates, random.randint(0, most))
                if number % 200 == 0:
                    probes.append(await client.rerank(USUAL.query, USUAL.candidates[:3]))
                    return
                if chance < 0.1:
                    places.append(random.choice([{"rating": "high"}, {"lat": 91, "lon": 0}]))
                await (hasty if chance > 0.98 else client).rerank(
                    request.query, places, request.position, random.choice([0, 2, 3])
                )

            report = await _endure(server, send)
    return f"{report}; {_check_scores(repository, probes)}"


async def _endure(server: Served, send: Callable[[int], Awaitable[None]]) -> str:
    memory, outcomes, share = [server.memory_mb()], Counter[str](), REQUESTS // PARTS
    for first in range(0, REQUESTS, share):
        numbers = iter(range(first, first + share))
        samples = await closed_loop(lambda _: send(next(numbers)), CALLERS, share)  # noqa: B023
        outcomes.update((each.error or "answered").partition(":")[0] for each in samples)
        await asyncio.sleep(0.5)
        memory.append(server.memory_mb())
    own, shared = zip(*memory, strict=True)
    report = f"{dict(outcomes)}; MB after each {share:,}: {own}, and in shared memory {shared}"
    require("ServerError" not in outcomes, report)
    require(own[-1] < MOST_GROWTH * own[2] and shared[-1] < shared[2] + 8, report)
    return report


def _check_scores(repository: Path, rankings: list[Ranking]) -> str:
    change = largest_change(rankings, rankings[0])
    tolerance = TOLERANCE[Repository.open(repository).manifest.target.precision] / 10
    require(change <= tolerance, f"a logit moved by {change}")
    return f"the same request's logits moved by {change:.1g} at most"
