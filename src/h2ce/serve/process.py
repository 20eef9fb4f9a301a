"""What a process sets up for itself before it serves: its log and its open files."""

import atexit
import os
import queue
import resource
import sys
import threading
from contextlib import suppress
from itertools import chain

_MOST_OPEN_FILES = 65_536
_LINES_HELD, _SECONDS_TO_FLUSH = 2000, 1


def prepare_to_serve() -> None:
    # It is None if the process was started with it closed.
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    _LossyLog(sys.stderr.fileno())
    # The usual soft limit of 1,024 is there for select(), which neither we nor Triton use.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_OPEN_FILES)), hard))


class _LossyLog:
    """Makes writes to a descriptor never wait or fail. What its reader cannot take is lost instead.

    It takes over the descriptor, and not just `sys.stderr`, because gRPC writes there from C.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._original = descriptor, os.dup(descriptor)
        self._lines = queue.SimpleQueue[bytes]()
        read_end, write_end = os.pipe()
        os.dup2(write_end, descriptor)
        os.close(write_end)
        threading.Thread(target=self._take, args=[read_end], daemon=True).start()
        self._writer = threading.Thread(target=self._pass_on, daemon=True)
        self._writer.start()
        atexit.register(self._finish)

    def _take(self, pipe: int) -> None:
        dropped = 0
        for line in chain(os.fdopen(pipe, "rb"), [b""]):  # The empty line ends the writer.
            if line and self._lines.qsize() >= _LINES_HELD:
                dropped += 1
                continue
            if dropped:
                self._lines.put(b"h2ce: the log fell behind, and dropped %d lines\n" % dropped)
            dropped = 0
            self._lines.put(line)

    def _pass_on(self) -> None:
        while unwritten := self._lines.get():
            with suppress(OSError):
                while unwritten:
                    unwritten = unwritten[os.write(self._original, unwritten) :]

    def _finish(self) -> None:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._descriptor)  # That closes the pipe.
        self._writer.join(_SECONDS_TO_FLUSH)
