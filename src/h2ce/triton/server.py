"""A Triton server as a child process."""

import ctypes
import http.client
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import psutil

from h2ce.errors import ServerError
from h2ce.repository import Repository
from h2ce.target import DeviceKind
from h2ce.triton.configs import python_config_name
from h2ce.triton.contract import ENSEMBLE
from h2ce.triton.runtime import prepare_runtime
from h2ce.triton.self_check import check_served_stages

_CLOSED_APIS = "model-repository,shared-memory,trace,logging"
_EXIT_SECONDS = 10
_SECONDS_TO_COLLECT = 3
_HARMLESS = {
    "cpu": re.compile(r"(?i)^Signal \(15\)|pinned (system )?memory|CUDA|DCGM"),
    "cuda": re.compile(r"^Signal \(15\)"),
}
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    grpc_port: int = 8001
    http_port: int = 8000
    metrics_port: int = 8002

    @classmethod
    def on_free_ports(cls) -> Self:
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server((cls.host, 0))) for _ in range(3)]
            return cls(cls.host, *(each.getsockname()[1] for each in sockets))

    @property
    def grpc_url(self) -> str:
        return f"{self.host}:{self.grpc_port}"

    @property
    def ports(self) -> dict[str, int]:
        return {"grpc": self.grpc_port, "http": self.http_port, "metrics": self.metrics_port}


@contextmanager
def running_server(
    folder: Path,
    address: Address,
    device: DeviceKind | None = None,
    full_triton: Path | None = None,
    triton_options: Sequence[str] = (),
) -> Iterator[subprocess.Popen[str]]:
    """Serve a repository. The block starts once it is warm, and its end leaves nothing behind."""
    repository = Repository.open(folder)
    kind = repository.device(device).kind
    if full_triton is None or kind == "cpu":  # The embedded Triton has the Python backend alone.
        triton_options = [f"--model-config-name={python_config_name(kind)}", *triton_options]
    _check_ports(address)
    with tempfile.TemporaryDirectory(prefix="h2ce-") as scratch:
        runtime = prepare_runtime(folder, Path(scratch), full_triton)
        memory_prefix = f"h2ce_{secrets.token_hex(8)}_"
        prctl = ctypes.CDLL(None).prctl
        process = subprocess.Popen(
            [*runtime.command, *_options(address, memory_prefix), *triton_options],
            env=runtime.environment | {"PYTHONDONTWRITEBYTECODE": "1"},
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
        log = _Log(process.stdout or (), _HARMLESS[kind])
        try:
            while not _is_ready(address):
                if fault := _fault(process):
                    _kill_group(process)
                    raise ServerError(f"Triton failed to start: {log.cause() or fault}")
                time.sleep(0.1)
            log.release()
            check_served_stages(repository, address.grpc_url)
            yield process
        finally:
            _stop(process, memory_prefix)


def watch(process: subprocess.Popen[str]) -> NoReturn:
    """Wait for as long as the server is whole."""
    while not (fault := _fault(process)):
        time.sleep(0.5)
    _kill_group(process)
    raise ServerError(f"Triton stopped: {fault}")


def _fault(process: subprocess.Popen[str]) -> str | None:
    """Triton waits for ever on a step that died loading, and stays ready if one dies later."""
    if process.poll() is not None:
        return f"it exited with status {process.returncode}"
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children()
        ended = [child for child in children if child.status() == psutil.STATUS_ZOMBIE]
        # Triton has short-lived helpers too, but it collects those, and never a step.
        time.sleep(_SECONDS_TO_COLLECT if ended else 0)
        if any(child.is_running() for child in ended):  # True of a zombie, until it is collected.
            return "the process of one of its steps died, perhaps for lack of memory"
    return None


class _Log:
    """Holds Triton's start-up output back, to explain a failure, and passes on what follows."""

    def __init__(self, lines: Iterable[str], harmless: re.Pattern[str]) -> None:
        self._held: list[str] = []
        self._write: Callable[[str], object] = self._held.append
        self._reader = threading.Thread(target=self._read, args=[lines, harmless], daemon=True)
        self._reader.start()

    def release(self) -> None:
        """Its warnings matter after a good start too: one may say that it has no CUDA graphs."""
        self._write = sys.stderr.write
        sys.stderr.writelines(line for line in self._held if re.match(r"[WE]\d{4} ", line))

    def cause(self) -> str:
        self._reader.join()
        output = "".join(self._held)
        if "no GPUs are available" in output:
            return (
                "the repository is for a GPU, and there is none, or its driver is too old; "
                "--device cpu tries it without"
            )
        ours = re.search(r"ModelError: (.*)", output)
        return ours[1] if ours else "".join(self._held[-20:]).strip()

    def _read(self, lines: Iterable[str], harmless: re.Pattern[str]) -> None:
        for line in lines:
            if not harmless.search(line):
                self._write(line)


def _options(address: Address, memory_prefix: str) -> list[str]:
    # Triton closes an API only by asking for a key, so it gets one that no caller is told.
    closed = f"{_CLOSED_APIS}:closed={secrets.token_hex(16)}"
    return [
        *(f"--{service}-address={address.host}" for service in address.ports),
        *(f"--{service}-port={port}" for service, port in address.ports.items()),
        f"--http-restricted-api={closed}",
        f"--grpc-restricted-protocol={closed}",
        f"--backend-config=python,shm-region-prefix-name={memory_prefix}",
        f"--exit-timeout-secs={_EXIT_SECONDS}",
        "--disable-auto-complete-config",
        "--log-info=false",
    ]


def _check_ports(address: Address) -> None:
    """Triton binds only after it has loaded the models, and another server could pass for it."""
    with ExitStack() as held:
        for service, port in address.ports.items():
            try:
                held.enter_context(socket.create_server((address.host, port)))
            except OSError as error:
                cause = (error.strerror or "").partition(" (while")[0]
                raise ServerError(
                    f"cannot listen on {address.host}:{port} (--{service}-port): {cause}"
                ) from None


def _is_ready(address: Address) -> bool:
    connection = http.client.HTTPConnection(address.host, address.http_port, timeout=5)
    try:
        connection.request("GET", f"/v2/models/{ENSEMBLE}/ready")
        return connection.getresponse().status == http.client.OK
    except OSError:
        return False
    finally:
        connection.close()


def _stop(process: subprocess.Popen[str], memory_prefix: str) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS + 5)
    finally:
        _kill_group(process)
        for region in Path("/dev/shm").glob(f"{memory_prefix}*"):
            region.unlink(missing_ok=True)


def _kill_group(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
