"""A Triton server as a child process."""

import ctypes
import http.client
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

from h2ce.api.errors import ServerError
from h2ce.api.target import DeviceKind
from h2ce.export.repository import Repository
from h2ce.serve.address import Address
from h2ce.serve.backlog import Capacity
from h2ce.serve.configs import python_config_name
from h2ce.serve.contract import ENSEMBLE
from h2ce.serve.ledger import SHARED_MEMORY, Ledger
from h2ce.serve.log import Log
from h2ce.serve.runtime import prepare_runtime
from h2ce.serve.self_check import check_served_stages

MIN_SHARED_MEMORY = 128 * 2**20
"""The steps pass their tensors through it. This holds the largest request, with a full queue."""

_CLOSED_APIS = "model-repository,shared-memory,trace,logging"
_EXIT_SECONDS = 10
_POLL_SECONDS = 0.1
_SECONDS_TO_COLLECT = 3
_STEP_DIED = "the process of one of its steps died or froze, perhaps for lack of memory"
_PR_SET_PDEATHSIG = 1


class Server:
    """One that is ready."""

    def __init__(self, process: subprocess.Popen[str], ledger: Ledger) -> None:
        self.pid, self._process, self._ledger = process.pid, process, ledger
        children = psutil.Process(process.pid).children()
        self._steps = [child for child in children if _is_step(child)]

    def watch(self) -> NoReturn:
        """Wait for as long as the server is whole."""
        while True:
            self._check()
            time.sleep(_POLL_SECONDS)

    def drain(self, seconds: float) -> int:
        """Refuse new requests and wait for those admitted. Return how many were not finished.

        On SIGTERM, Triton itself fails any request that is between two steps.
        """
        until = time.monotonic() + seconds
        with suppress(KeyboardInterrupt):
            while self._close() and time.monotonic() < until:
                self._check()
                time.sleep(_POLL_SECONDS)
            time.sleep(_POLL_SECONDS)  # The last answer is sent just after its ticket is released.
        if unfinished := self._close():
            _kill_group(self._process)  # Asked to stop, it would wait for the stage to end.
        return unfinished

    def _close(self) -> int:
        with self._ledger.backlog() as backlog:
            backlog.closed = True
        return len(backlog.tickets)

    def _check(self) -> None:
        """Triton stays ready when a step has died, and would fail every request."""
        if self._process.poll() is not None:
            fault = f"it exited with status {self._process.returncode}"
        elif not all(map(_is_step, self._steps)):
            fault = _STEP_DIED
        else:
            return
        _kill_group(self._process)
        raise ServerError(f"Triton stopped: {fault}")


@contextmanager
def running_server(
    folder: Path,
    address: Address,
    device: DeviceKind | None = None,
    full_triton: Path | None = None,
    triton_options: Sequence[str] = (),
    capacity: Capacity = Capacity(),  # noqa: B008 (it is frozen)
) -> Iterator[Server]:
    """Serve a repository. The block starts once it is warm, and its end leaves nothing behind."""
    repository = Repository.open(folder)
    kind = repository.device(device).kind
    if full_triton is None or kind == "cpu":  # The embedded Triton has the Python backend alone.
        triton_options = [f"--model-config-name={python_config_name(kind)}", *triton_options]
    address.check()
    check_shared_memory()
    repository.verify()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="h2ce-")))
        runtime = prepare_runtime(folder, scratch, full_triton)
        memory_prefix = stack.enter_context(_shared_memory_prefix())
        ledger = Ledger(SHARED_MEMORY / f"{memory_prefix}ledger")
        stack.callback(ledger.remove)
        process = _start(
            [*runtime.command, *_options(address, memory_prefix), *triton_options],
            runtime.environment | ledger.environment(capacity),
        )
        stack.callback(_stop, process)
        _wait_until_ready(process, address, Log(process.stdout or (), kind))
        server = Server(process, ledger)
        check_served_stages(repository, *address.listeners["http"])
        yield server


def check_shared_memory() -> None:
    if (free := shutil.disk_usage(SHARED_MEMORY).free) < MIN_SHARED_MEMORY:
        raise ServerError(
            f"{SHARED_MEMORY} has {free // 2**20} MiB free, and the server needs "
            f"{MIN_SHARED_MEMORY // 2**20}; with Docker, pass --shm-size=1g"
        )


@contextmanager
def _shared_memory_prefix() -> Iterator[str]:
    prefix = f"h2ce_{secrets.token_hex(8)}_"
    try:
        yield prefix
    finally:
        for region in SHARED_MEMORY.glob(f"{prefix}*"):
            region.unlink(missing_ok=True)


def _options(address: Address, memory_prefix: str) -> list[str]:
    # Triton closes an API only by asking for a key, so it gets one that no caller is told.
    closed = f"{_CLOSED_APIS}:closed={secrets.token_hex(16)}"
    return [
        *address.triton_options(),
        f"--http-restricted-api={closed}",
        f"--grpc-restricted-protocol={closed}",
        f"--backend-config=python,shm-region-prefix-name={memory_prefix}",
        f"--exit-timeout-secs={_EXIT_SECONDS}",
        "--metrics-config=summary_latencies=true",
        "--disable-auto-complete-config",
        "--log-info=false",
    ]


def _start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[str]:
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        env=environment | {"PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        # Ctrl-C must reach only us: a step that died first would make Triton's exit hang.
        start_new_session=True,
        # If we are killed, Triton still stops in good order, with SIGPIPE left ignored.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        restore_signals=False,
    )


def _wait_until_ready(process: subprocess.Popen[str], address: Address, log: Log) -> None:
    while not _is_ready(address):
        if fault := _start_up_fault(process):
            _kill_group(process)
            raise ServerError(f"Triton failed to start: {log.cause() or fault}")
        time.sleep(_POLL_SECONDS)
    log.release()


def _is_ready(address: Address) -> bool:
    try:
        with closing(http.client.HTTPConnection(*address.listeners["http"], timeout=5)) as server:
            server.request("GET", f"/v2/models/{ENSEMBLE}/ready")
            return server.getresponse().status == http.client.OK
    except OSError:
        return False


def _start_up_fault(process: subprocess.Popen[str]) -> str | None:
    """Triton waits for ever on a step that died loading."""
    if process.poll() is not None:
        return f"it exited with status {process.returncode}"
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children()
        ended = [child for child in children if child.status() == psutil.STATUS_ZOMBIE]
        # Triton has short-lived helpers too, but it collects those, and never a step.
        time.sleep(_SECONDS_TO_COLLECT if ended else 0)
        if any(child.is_running() for child in ended):  # True of a zombie, until it is collected.
            return _STEP_DIED
    return None


def _is_step(process: psutil.Process) -> bool:
    """And alive: a dead process has no command line."""
    try:
        return any(word.endswith("triton_python_backend_stub") for word in process.cmdline()[:1])
    except psutil.NoSuchProcess:
        return False


def _stop(process: subprocess.Popen[str]) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS + 5)
    finally:
        _kill_group(process)


def _kill_group(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
