"""What a server logs: Triton's output without its noise, and faults without callers' data."""

import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from itertools import groupby

from h2ce.api.target import DeviceKind

_HARMLESS = {
    "cpu": re.compile(r"(?i)^Signal \(2\)|pinned (system )?memory|CUDA|DCGM"),
    "cuda": re.compile(r"^Signal \(2\)"),
}
_OURS = re.compile(r" backend\.py:|ModelError: ")


def without_message(error: BaseException) -> str:
    """Its type and where it was raised. The message could quote a query or a position."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"


class Log:
    """Holds Triton's start-up output back, to explain a failure, and passes on what follows."""

    def __init__(self, lines: Iterable[str], device: DeviceKind) -> None:
        self._held: list[str] = []
        self._write: Callable[[str], object] = self._held.append
        self._reader = threading.Thread(
            target=self._read, args=[lines, _HARMLESS[device]], daemon=True
        )
        self._reader.start()

    def release(self) -> None:
        """Its warnings matter after a good start too."""
        self._write = sys.stderr.write
        self._write("".join(line for line in self._held if re.match(r"[WE]\d{4} ", line)))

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
        # Out of files, Triton repeats one warning, with no time in it, as fast as it can.
        for line, _ in groupby(lines):
            if _OURS.search(line) or not harmless.search(line):
                self._write(line)
