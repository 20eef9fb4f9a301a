"""A whole benchmark: single-stream latency, a concurrency sweep, and the highest rate."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from random import Random
from typing import Any

from h2ce.api.errors import InvalidRequestError, ServerError
from h2ce.bench.load import (
    MISS_SHARE,
    Sample,
    Send,
    closed_loop,
    confidence_in_p99,
    open_loop,
)
from h2ce.bench.results import REPORT_VERSION, Capacity, Report, Run, Tokens, this_hardware
from h2ce.bench.server_view import ServerView
from h2ce.bench.settings import Mode, Settings
from h2ce.client.grpc import AsyncClient
from h2ce.data.files.requests import Request
from h2ce.pipeline.layout import TWO_STAGES
from h2ce.terminal.progress import progress_bar

_REQUESTS_FOR_TOKEN_LENGTHS = 10
_DEFAULT_BOUND_IN_MEDIANS = 5
_ABOVE_SATURATION = 1.1


async def bench(
    url: str, requests: Sequence[Request], settings: Settings, on_run: Callable[[Report], None]
) -> Report:
    """`on_run` gets the report so far after each run, so that stopping early loses little."""
    async with AsyncClient(url, retries=0, model=settings.model) as client:
        with closing(ServerView(url, settings.model)) as view:
            session = _Session(client, view, requests, settings, on_run)
            if Mode.SINGLE in settings.modes:
                await session.single_stream()
            if Mode.SWEEP in settings.modes:
                await session.sweep()
            if Mode.POISSON in settings.modes:
                await session.find_capacity()
            return session.report


class _Session:
    def __init__(
        self,
        client: AsyncClient,
        view: ServerView,
        requests: Sequence[Request],
        settings: Settings,
        on_run: Callable[[Report], None],
    ) -> None:
        self._client, self._view = client, view
        # Shuffled, so that a short run is a sample of the whole file and not its start.
        self._requests = requests = Random(0).sample(requests, len(requests))
        self._settings, self._on_run = settings, on_run
        tokens = self._tokens(exact=True)
        if view.layout.cascade:
            tokens |= {f"default, {name}": own for name, own in self._tokens(exact=False).items()}
        self.report = Report(
            REPORT_VERSION, asdict(settings), view.description(), this_hardware(), tokens
        )

    async def single_stream(self) -> None:
        await self._closed(Mode.SINGLE, "pointwise", 1, top_k=0, exact=True)
        if self.report.tokens["pairwise"].longest:  # Without a stage 2 they would repeat it.
            await self._closed(Mode.SINGLE, "half matrix", 1, half_matrix=True, exact=True)
            await self._closed(Mode.SINGLE, "full matrix", 1, exact=True)
        if self._view.layout.cascade:
            await self._closed(Mode.SINGLE, "default", 1, top_k=None, exact=False)

    async def sweep(self) -> None:
        for callers in self._settings.callers:
            await self._closed(Mode.SWEEP, f"{callers} at once", callers)

    async def find_capacity(self) -> None:
        settings, report = self._settings, self.report
        for callers in (1, max(settings.callers)):  # The bound and the search start from these.
            if not any(run.name == f"{callers} at once" for run in report.runs):
                await self._closed(Mode.SWEEP, f"{callers} at once", callers)
        sweep = {run.name: run for run in report.runs if run.mode == Mode.SWEEP}
        saturation = max(run.throughput for run in sweep.values())
        bound_ms = settings.p99_ms or _DEFAULT_BOUND_IN_MEDIANS * sweep["1 at once"].p50_ms
        if not saturation or math.isinf(bound_ms):
            raise ServerError(f"most requests fail: {next(iter(sweep['1 at once'].errors))}")
        report.capacity = Capacity(bound_ms, None, None)

        held, lost, count = 0.0, _ABOVE_SATURATION * saturation, settings.poisson_requests
        for _ in range(settings.trials):
            rate = (held + lost) / 2
            load = partial(open_loop, rate=rate, count=count, bound_ms=bound_ms)
            name = f"{rate:.3g} a second"
            samples = await self._measure(Mode.POISSON, name, count, load, self._sender(), rate)
            misses = sum(each.misses(bound_ms) for each in samples)
            if misses > MISS_SHARE * len(samples):
                lost = rate
            else:
                held = rate
                report.capacity = Capacity(bound_ms, rate, confidence_in_p99(len(samples), misses))

    def _tokens(self, exact: bool) -> dict[str, Tokens]:
        top_k = self._settings.top_k if exact else None
        spread = self._requests[:_REQUESTS_FOR_TOKEN_LENGTHS]
        try:
            lengths = self._view.token_lengths([each.encoded(top_k, exact) for each in spread])
        except InvalidRequestError as error:
            raise InvalidRequestError(f"the workload does not suit this server: {error}") from None
        shown = TWO_STAGES if exact else self._view.layout.stages
        return {str(stage): Tokens.of(lengths[stage]) for stage in shown}

    def _sender(self, **choices: Any) -> Send:
        choices = {"top_k": self._settings.top_k, "exact": self._settings.exact} | choices

        def send(number: int) -> Awaitable[object]:
            request = self._requests[number % len(self._requests)]
            return self._client.rerank(
                request.query, request.candidates, request.position, **choices
            )

        return send

    async def _closed(self, mode: Mode, name: str, callers: int, **choices: Any) -> None:
        send, count = self._sender(**choices), max(self._settings.runs, callers)
        await closed_loop(lambda number: send(-1 - number), callers, self._settings.warm_up)
        load = partial(closed_loop, callers=callers, count=count)
        await self._measure(mode, name, count, load, send)

    async def _measure(
        self,
        mode: Mode,
        name: str,
        count: int,
        load: Callable[[Send], Awaitable[list[Sample]]],
        send: Send,
        rate: float | None = None,
    ) -> list[Sample]:
        before = self._view.counters()
        with progress_bar(f"{mode}, {name}", count) as advance:

            async def counted(number: int) -> None:
                try:
                    await send(number)
                finally:
                    advance("")

            samples = await load(counted)
        self.report.runs.append(run := Run.of(mode, name, rate, samples))
        try:
            run.steps = self._view.step_times_since(before)
        finally:  # If the server has died, its last run is the one to keep.
            self._on_run(self.report)
        return samples
