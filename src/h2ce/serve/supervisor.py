"""A Triton server as a child process, which lives only for as long as it is whole."""

import http.client
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil

from h2ce.api.errors import ServerError
from h2ce.api.target import DeviceKind
from h2ce.serve import launcher
from h2ce.serve.address import Address
from h2ce.serve.configs import python_config_name
from h2ce.serve.lineup import as_environment, lineup
from h2ce.serve.log import Log
from h2ce.serve.messages import DEVICE, DRAIN, REPORT, STEP_LOST, SUPERVISOR, Status
from h2ce.serve.queue import Capacity
from h2ce.serve.runtime import prepare_runtime
from h2ce.serve.scratch import scratch_folder
from h2ce.serve.tensors import ENSEMBLE
from h2ce.serve.tuning import lay_out
from h2ce.serve.watchdog import LEAST_PATIENCE_SECONDS, TICK_SECONDS

MAX_REGION_BYTES = 96 * 2**20
"""Triton copies a message into a model's region before the model can refuse it, and a region
never shrinks. Only a limit on the size of its files keeps it from growing."""

_CLOSED_APIS = "model-repository,shared-memory,trace,logging"
_EXIT_SECONDS = 10
_SECONDS_TO_COLLECT = 3
_PATIENCE_IN_TICKS = int(LEAST_PATIENCE_SECONDS / TICK_SECONDS) // 2
"""Counted and not timed, since a pause of the whole host then takes one tick."""


class Server:
    """One whose models have loaded. `front` is a connection to its front."""

    def __init__(
        self, process: subprocess.Popen[str], front: socket.socket, address: Address
    ) -> None:
        self.pid, self._process, self._front, self._address = process.pid, process, front, address
        self._processes = [triton := psutil.Process(process.pid), *triton.children()]
        self._ticks_frozen = 0
        front.settimeout(TICK_SECONDS)

    def watch(self) -> NoReturn:
        while True:
            self.status()
            time.sleep(TICK_SECONDS)

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and wait for those admitted. It raises if any may have been lost.

        Told to stop, Triton itself fails any request that is between two steps.
        """
        until = time.monotonic() + seconds
        with suppress(KeyboardInterrupt):
            while self._unfinished() and time.monotonic() < until:
                time.sleep(TICK_SECONDS)
            time.sleep(TICK_SECONDS)  # The last answer is sent just after it leaves the queue.
        if unfinished := self._unfinished():
            _kill_group(self._process)  # Asked to stop, it would wait for the stage to end.
            raise ServerError(f"stopped early; requests left unfinished: {unfinished}")
        if _has_loaded(self._address) is False:
            raise ServerError(
                "Triton was told to stop too, and has failed any request that was in flight; "
                "send SIGINT to `h2ce serve` alone, or else use SIGTERM"
            )

    def _unfinished(self) -> int:
        # A signal may have come between a question and its answer, which then arrives here.
        while not (status := self.status(DRAIN)).is_draining:
            pass
        return status.requests

    def status(self, order: bytes = REPORT) -> Status:
        """Or end the server, if it is not whole. Triton would stay ready, and fail every call."""
        status = self._ask(order)
        if fault := self._fault_of_processes() or (status.fault if status else STEP_LOST):
            _kill_group(self._process)
            raise ServerError(f"Triton stopped: {fault}")
        assert status is not None
        return status

    def _ask(self, order: bytes) -> Status | None:
        with suppress(OSError, msgspec.DecodeError):
            self._front.send(order)
            for _ in range(_PATIENCE_IN_TICKS):
                with suppress(TimeoutError):
                    return msgspec.json.decode(self._front.recv(2**16), type=Status)
        return None

    def _fault_of_processes(self) -> str | None:
        if self._process.poll() is not None:
            return f"it exited with status {self._process.returncode}"
        try:
            states = {process.status() for process in self._processes}
        except psutil.NoSuchProcess:
            return STEP_LOST
        self._ticks_frozen = self._ticks_frozen + 1 if psutil.STATUS_STOPPED in states else 0
        is_lost = psutil.STATUS_ZOMBIE in states or self._ticks_frozen > _PATIENCE_IN_TICKS
        return STEP_LOST if is_lost else None


@contextmanager
def running_server(
    folders: Path | Mapping[str, Path],
    address: Address,
    device: DeviceKind | None = None,
    full_triton: Path | None = None,
    triton_options: Sequence[str] = (),
    capacity: Capacity = Capacity(),  # noqa: B008 (it is frozen)
) -> Iterator[Server]:
    """Serve a repository, or several by name. The block starts once they are checked, and its end
    leaves nothing behind.
    """
    served = lineup(folders)
    kind, *others = {each.repository.device(device).kind for each in served}
    if others:
        raise ServerError("one server's models share a queue, so all must be for a CPU, or a GPU")
    if full_triton is None or kind == "cpu":  # The embedded Triton has the Python backend alone.
        triton_options = [f"--model-config-name={python_config_name(kind)}", *triton_options]
    address.check()
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        for each in served:
            each.repository.verify()
        runtime = prepare_runtime(scratch, full_triton)
        lay_out(served, models := scratch / "models")
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(link := str(scratch / "front"))
        listener.listen()
        listener.settimeout(LEAST_PATIENCE_SECONDS)
        ours = as_environment(served) | {DEVICE: kind, SUPERVISOR: link}
        process = _start(
            [
                *runtime.command,
                *_options(models, address, f"{scratch.name}_"),
                *address.key_options(triton_options),
                *triton_options,
            ],
            runtime.environment | capacity.environment() | ours,
        )
        stack.callback(_stop, process)
        _wait_until_loaded(process, address, Log(process.stdout or (), kind))
        server = Server(process, stack.enter_context(listener.accept()[0]), address)
        try:
            while not server.status().is_checked:
                time.sleep(TICK_SECONDS)
        except KeyboardInterrupt:
            server.drain(0)  # The ports are open, so requests may be waiting already.
            raise
        yield server


def _options(models: Path, address: Address, memory_prefix: str) -> list[str]:
    # Triton closes an API only by asking for a key, so it gets one that no caller is told.
    closed = f"{_CLOSED_APIS}:closed={secrets.token_hex(16)}"
    return [
        f"--model-repository={models}",
        *address.triton_options(),
        *(f"--{port}-header-forward-pattern=^x-request-id$" for port in ("grpc", "http")),
        f"--http-restricted-api={closed}",
        f"--grpc-restricted-protocol={closed}",
        f"--backend-config=python,shm-region-prefix-name={memory_prefix}",
        f"--exit-timeout-secs={_EXIT_SECONDS}",
        "--metrics-config=summary_latencies=true",
        "--disable-auto-complete-config",
        "--log-info=false",
    ]


def _start(command: list[str], environment: dict[str, str]) -> subprocess.Popen[str]:
    # The limit would also cut off a log or a trace that the user has Triton write.
    writes_files = any(option.startswith(("--log-file", "--trace")) for option in command)
    bounds = os.getpid(), 0 if writes_files else MAX_REGION_BYTES
    return subprocess.Popen(
        [sys.executable, "-I", "-S", launcher.__file__, *map(str, bounds), *command],
        # Never NVIDIA_TF32_OVERRIDE: TensorRT refuses a plan that was built with another value.
        env=environment | {"PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        # Ctrl-C must reach only us: a step that died first would make Triton's exit hang.
        start_new_session=True,
    )


def _wait_until_loaded(process: subprocess.Popen[str], address: Address, log: Log) -> None:
    while not _has_loaded(address):
        if fault := _start_up_fault(process):
            _kill_group(process)
            raise ServerError(f"Triton failed to start: {log.cause() or fault}")
        time.sleep(TICK_SECONDS)
    log.release()


def _has_loaded(address: Address) -> bool | None:
    """None if Triton is too busy to say.

    Not the front's readiness: if its check fails, a newer Triton never says that it is ready.
    """
    try:
        with closing(http.client.HTTPConnection(*address.listeners["http"], timeout=5)) as server:
            server.request("GET", f"/v2/models/{ENSEMBLE}/ready")
            return server.getresponse().status == http.client.OK
    except OSError as error:
        return None if isinstance(error, TimeoutError) else False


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
            return STEP_LOST
    return None


def _stop(process: subprocess.Popen[str]) -> None:
    try:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS + 5)
    finally:
        _kill_group(process)


def _kill_group(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
