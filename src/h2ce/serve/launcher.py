"""Become Triton, bound to the supervisor: `python -I -S launcher.py PARENT FILE_BYTES COMMAND...`.

Code that runs between a fork and an exec can deadlock on a lock that another thread held, so this
has a process of its own. Triton inherits Python's ignoring of SIGPIPE and SIGXFSZ, so once it has
loaded, it stops in good order if the supervisor is killed.
"""

import ctypes
import os
import resource
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, file_bytes, *command = sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if int(file_bytes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(file_bytes), int(file_bytes)))
    if os.getppid() == int(parent):  # Or else it died before the signal was asked for.
        os.execv(command[0], command)
