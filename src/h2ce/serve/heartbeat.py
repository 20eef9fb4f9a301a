"""Keep Triton from taking a pause of the host for the death of a model's process.

Triton clears a shared flag as a call begins, and each second after. If a second then passes with
the flag unset, it gives the process up for good. The backend sets the flag only every 300 ms, so a
pause that began in between would end the server. We set it as soon as it has been cleared.
"""

import math
import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

_KNOWN_WHEEL, _REFERENCE_COUNT_BYTES = "0.7.0", 16
_YIELDS, _SLOW_SECONDS, _QUICK_SECONDS = 10, 0.05, 0.001


class Heartbeat:
    def __init__(self) -> None:
        self._flag, self._cleared_again = _health_flag(), math.inf
        threading.Thread(target=self._beat, daemon=True).start()

    @contextmanager
    def during_call(self) -> Iterator[None]:
        for _ in range(_YIELDS):  # Triton may have lost its core to us before it cleared the flag.
            if self._flag[0]:
                os.sched_yield()
        self._flag[0], self._cleared_again = 1, time.monotonic() + 1
        try:
            yield
        finally:
            self._cleared_again = math.inf

    def _beat(self) -> None:
        while True:
            self._flag[0] = 1
            is_near = time.monotonic() + _SLOW_SECONDS > self._cleared_again
            time.sleep(_QUICK_SECONDS if is_near else _SLOW_SECONDS)


def _health_flag() -> memoryview:
    """The first byte of the backend's `IPCControlShm`.

    We know its place only in the embedded Triton, whose version is pinned. In any other, we get a
    byte that means nothing.
    """
    is_embedded = "pytriton" in Path("/proc/self/exe").resolve().parts
    if not (is_embedded and version("nvidia-pytriton") == _KNOWN_WHEEL):
        return memoryview(bytearray(1))
    _, _, region, _, _, _, _, handle, *_ = Path("/proc/self/cmdline").read_text().split("\0")
    offset = int(handle) + _REFERENCE_COUNT_BYTES
    with Path("/dev/shm", region).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), offset + 1))[offset:]
