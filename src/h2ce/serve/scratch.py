"""A server's temporary files, and those that a killed server left behind."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from h2ce.api.errors import ServerError

SHARED_MEMORY = Path("/dev/shm")
MIN_SHARED_MEMORY = 128 * 2**20
"""The models pass their tensors through it. This holds the largest request, with a full queue."""
_PREFIX, _RANDOM_BYTES = "h2ce_", 8


def check_shared_memory() -> None:
    if (free := shutil.disk_usage(SHARED_MEMORY).free) < MIN_SHARED_MEMORY:
        raise ServerError(
            f"{SHARED_MEMORY} has {free // 2**20} MiB free, and the server needs "
            f"{MIN_SHARED_MEMORY // 2**20}; with Docker, pass --shm-size=1g"
        )


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For links and configs. Triton's memory regions lie beside it, and start with its name.

    It is locked while its server lives, which tells the next server what it may sweep up.
    """
    for other in SHARED_MEMORY.glob(_PREFIX + "[0-9a-f]" * 2 * _RANDOM_BYTES):
        with suppress(OSError):  # Its server is running, or it is another user's.
            if any(other.iterdir()):  # An empty one is new, and is about to be locked.
                with _locked(other):
                    _remove(other)
    check_shared_memory()
    (folder := SHARED_MEMORY / (_PREFIX + secrets.token_hex(_RANDOM_BYTES))).mkdir(0o700)
    with _locked(folder):
        try:
            yield folder
        finally:
            _remove(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    for region in SHARED_MEMORY.glob(f"{folder.name}_*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(folder)
