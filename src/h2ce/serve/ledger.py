"""The backlog as a locked file in memory, which the steps' processes and `h2ce serve` share."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import msgspec

from h2ce.api.errors import ModelError
from h2ce.serve.backlog import Backlog, Capacity, Phase

SHARED_MEMORY = Path("/dev/shm")
_PATH = "H2CE_LEDGER"
_CAPACITY = {"tokens": "H2CE_MAX_QUEUED_TOKENS", "requests": "H2CE_MAX_QUEUED_REQUESTS"}


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()  # A file lock keeps out other processes only.
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise ModelError(f"{path} belongs to another user; name another file in {_PATH}")

    @classmethod
    def of_this_server(cls) -> Self:
        """For a step. Without `h2ce serve` to name one, steps find it by their common parent."""
        server = f"{Path('/proc/self/ns/pid').stat().st_ino}_{os.getppid()}"
        return cls(Path(os.environ.get(_PATH) or SHARED_MEMORY / f"h2ce_{server}_ledger"))

    def environment(self, capacity: Capacity) -> dict[str, str]:
        """What a Triton needs for its steps to share this ledger."""
        limits = {name: str(getattr(capacity, key)) for key, name in _CAPACITY.items()}
        return limits | {_PATH: str(self.path)}

    @contextmanager
    def backlog(self) -> Iterator[Backlog]:
        """Up to date, and the caller's alone to change until the block ends."""
        with self._locked():
            self._file.seek(0)
            stored = self._file.readall()
            backlog = msgspec.msgpack.decode(stored, type=Backlog) if stored else Backlog()
            backlog.tick(time.monotonic())
            yield backlog
            self._file.seek(0)
            self._file.write(msgspec.msgpack.encode(backlog))
            self._file.truncate()

    @contextmanager
    def working(self, phase: Phase, tokens: int = 0) -> Iterator[Backlog]:
        """Keep the phase's tickets alive. Yields the backlog as it stood, to be read only."""
        with self.backlog() as at_start:
            at_start.start_work(phase, tokens)
        try:
            yield at_start
        finally:
            with self.backlog() as backlog:
                backlog.end_work(phase)

    def clear(self) -> None:
        with self._locked():
            self._file.truncate(0)

    def remove(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)


def capacity_in(environment: Mapping[str, str]) -> Capacity:
    given = {key: environment[name] for key, name in _CAPACITY.items() if name in environment}
    if not all(value.isdecimal() and int(value) for value in given.values()):
        raise ModelError(f"{' and '.join(_CAPACITY.values())} must be whole numbers above 0")
    return Capacity(**{key: int(value) for key, value in given.items()})
