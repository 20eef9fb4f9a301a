"""Become Triton, bound to the supervisor: `python -I -S launcher.py PARENT FILE_BYTES COMMAND...`.

Code that runs between a fork and an exec can deadlock on a lock that another thread held, so this
has a process of its own. Triton inherits its signal mask, and Python's ignoring of SIGPIPE and
SIGXFSZ. If the supervisor is killed, so is Triton, which frees the ports for the next server.
"""

import ctypes
import os
import resource
import signal
import sys

_PR_SET_PDEATHSIG = 1


def _signal_when_it_ends(parent: int, number: signal.Signals) -> bool:
    """False if the parent has ended already."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    return os.getppid() == parent


def _end_the_group_after(triton: int) -> None:
    """If Triton dies while its models load, their processes would wait for it for ever."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGINT])
    if _signal_when_it_ends(triton, signal.SIGUSR1):
        signal.sigwait([signal.SIGUSR1])
    os.killpg(triton, signal.SIGKILL)


if __name__ == "__main__":
    supervisor, file_bytes, *command = sys.argv[1:]
    triton = os.getpid()  # It leads a group of its own, and keeps this id.
    # A service manager may send these to every process at once. Triton would then fail the
    # requests in flight, so it never sees them. The supervisor drains it, and then sends SIGINT.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
    if not os.fork():
        _end_the_group_after(triton)
    if int(file_bytes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(file_bytes), int(file_bytes)))
    if _signal_when_it_ends(int(supervisor), signal.SIGKILL):
        os.execv(command[0], command)
