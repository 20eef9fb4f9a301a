"""What a process sets up for itself before it serves: its log and its open files."""

import atexit
import io
import os
import queue
import resource
import sys
import threading
from contextlib import suppress

_MOST_OPEN_FILES = 65_536
_WRITES_HELD, _SECONDS_TO_FLUSH = 2000, 1


def prepare_to_serve() -> None:
    sys.stderr = _LossyLog(sys.stderr.fileno() if sys.stderr else -1)
    # The usual soft limit of 1,024 is there for select(), which neither we nor Triton use.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_OPEN_FILES)), hard))


class _LossyLog(io.TextIOBase):
    """Writing to it never waits or fails. What its reader cannot take is lost instead."""

    encoding = "utf-8"

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lost_lines = descriptor, 0
        self._held = queue.Queue[str](_WRITES_HELD)
        threading.Thread(target=self._pass_on, daemon=True).start()
        atexit.register(self._wait_briefly)

    def write(self, text: str) -> int:
        try:
            self._held.put_nowait("" + text)  # Libraries expect a TypeError for bytes.
        except queue.Full:
            self._lost_lines += text.count("\n")
        return len(text)

    def _pass_on(self) -> None:
        while True:
            text = self._held.get()
            if self._lost_lines and self._held.empty():
                lost, self._lost_lines = self._lost_lines, 0
                text += f"h2ce: {lost:,} lines were dropped, because the log was not being read\n"
            unwritten = text.encode(errors="backslashreplace")
            with suppress(OSError):
                while unwritten:
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            self._held.task_done()

    def _wait_briefly(self) -> None:
        (waiting := threading.Thread(target=self._held.join, daemon=True)).start()
        waiting.join(_SECONDS_TO_FLUSH)
