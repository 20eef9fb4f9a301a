"""One of two servers goes, in each of several ways, while a client keeps both busy."""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

import psutil
from rig import ANSWERED, USUAL, Served, require, served, timed

from h2ce import AsyncClient
from h2ce.serve.address import Address
from h2ce.serve.scratch import SHARED_MEMORY

IN_GOOD_ORDER: dict[str, Callable[[Served], None]] = {
    "SIGTERM": lambda server: server.command.send_signal(signal.SIGTERM),
    "SIGTERM to every process": lambda server: _signal_all(server, signal.SIGTERM),
    "SIGHUP twice, with the log's reader gone": lambda server: _close_terminal(server),
}
FAULTS = IN_GOOD_ORDER | {
    "SIGINT to every process": lambda server: _signal_all(server, signal.SIGINT),
    "Triton killed": lambda server: server.processes[0].kill(),
    "stage 1 killed": lambda server: _step(server, "pointwise").kill(),
    "tokenize killed": lambda server: _step(server, "tokenize").kill(),
    "the front killed": lambda server: _step(server, "rerank").kill(),
    "stage 2 frozen": lambda server: _step(server, "pairwise").suspend(),
    "the front frozen": lambda server: _step(server, "rerank").suspend(),
    "h2ce serve killed": lambda server: server.command.kill(),
}
CALLERS, PAUSES, PAUSE_SECONDS, MOST_RESTARTS = 4, 40, 1.2, 3


async def faults(repository: Path) -> str:
    """The servers take turns, so each fault also needs the one that was last restarted."""
    addresses, reports = [Address.on_free_ports() for _ in range(2)], []
    outcomes, shared_before = Counter[str](), set(SHARED_MEMORY.iterdir())
    start = partial(served, repository, is_log_read=False)
    with ExitStack() as stack:
        servers = [stack.enter_context(start(address=each)) for each in addresses]
        async with AsyncClient([server.url for server in servers]) as client:

            async def call_for_ever() -> None:
                while True:
                    call = await timed(client.rerank(USUAL.query, USUAL.candidates[:5], top_k=3))
                    outcomes[ANSWERED if call.outcome == ANSWERED else call.answer] += 1

            for turn, (name, fault) in enumerate(FAULTS.items()):
                callers = [asyncio.create_task(call_for_ever()) for _ in range(CALLERS)]
                await asyncio.sleep(2)
                server = servers[turn % 2]
                processes, began = server.processes, time.monotonic()
                fault(server)
                status = await asyncio.to_thread(server.command.wait)
                await asyncio.to_thread(_wait_for_end, processes)
                reports.append(f"{name}: status {status}, gone in {time.monotonic() - began:.1f} s")
                require((status == 0) == (name in IN_GOOD_ORDER), reports[-1])
                await asyncio.sleep(2)
                for caller in callers:
                    caller.cancel()
                servers[turn % 2] = stack.enter_context(start(address=addresses[turn % 2]))
    require(list(outcomes) == [ANSWERED], f"requests were lost: {outcomes}")
    left = set(SHARED_MEMORY.iterdir()) - shared_before
    require(not left, f"left in shared memory: {left}")
    return "\n  ".join([*reports, f"{outcomes[ANSWERED]} requests, and none lost"])


async def pauses(repository: Path) -> str:
    """Every process stops and goes on, as on a host that is busy or being moved.

    Triton gives a step up if the pause begins between sending it a call and its waking, which is
    about 1.5% of a busy server's time. The server then exits, and is started again, as systemd
    would start it.
    """
    random, outcomes, address, restarts = Random(0), Counter[str](), Address.on_free_ports(), 0
    with ExitStack() as stack:
        server = stack.enter_context(served(repository, address=address))
        async with AsyncClient(server.url, retries=100) as client:

            async def call_for_ever(size: int) -> None:
                while True:
                    call = await timed(client.rerank(USUAL.query, USUAL.candidates[:size]))
                    outcomes[call.outcome] += 1

            callers = [asyncio.create_task(call_for_ever(size)) for size in (3, 100)]
            for _ in range(PAUSES):
                for process in (
                    processes := [psutil.Process(server.command.pid), *server.processes]
                ):
                    process.suspend()
                await asyncio.sleep(PAUSE_SECONDS)
                for process in processes:
                    process.resume()
                await asyncio.sleep(random.uniform(0.5, 1.5))
                if server.command.poll() is not None or "unhealthy" in "".join(server.log):
                    require(server.command.wait() == 1, "".join(server.log))
                    server = stack.enter_context(served(repository, address=address))
                    restarts += 1
            for caller in callers:
                caller.cancel()
    report = f"{restarts} of {PAUSES} ended the server; requests: {dict(outcomes)}"
    require(list(outcomes) == [ANSWERED] and restarts <= MOST_RESTARTS, report)
    return report


def _signal_all(server: Served, number: signal.Signals) -> None:
    for process in [*server.processes, server.command]:
        process.send_signal(number)


def _close_terminal(server: Served) -> None:
    assert server.command.stderr is not None
    server.command.stderr.close()
    for _ in range(2):
        server.command.send_signal(signal.SIGHUP)
        time.sleep(0.01)


def _step(server: Served, name: str) -> psutil.Process:
    return next(each for each in server.processes if f"/{name}/1/" in " ".join(each.cmdline()))


def _wait_for_end(processes: list[psutil.Process]) -> None:
    _, alive = psutil.wait_procs(processes, timeout=60)
    require(not alive, f"still running: {alive}")
