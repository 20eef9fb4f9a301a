"""Every way of asking a command to stop unwinds it as Ctrl-C does, so that it cleans up."""

import signal
import time

_ECHO_SECONDS = 0.25
_HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none.


def interrupt_on_signals() -> None:
    """A second interruption means "at once", so one request to stop must give only one.

    But a closing terminal sends SIGHUP twice, and a wrapper such as `timeout` passes on a signal
    that we have had already.
    """
    last: float | None = None

    def interrupt(number: int, _: object) -> None:
        nonlocal last
        if last is None or (number != _HANG_UP and time.monotonic() > last + _ECHO_SECONDS):
            last = time.monotonic()
            raise KeyboardInterrupt

    # A shell starts background jobs with SIGINT ignored, which Python would otherwise keep.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    if _HANG_UP and signal.getsignal(_HANG_UP) is signal.SIG_DFL:  # nohup has it ignored.
        signal.signal(_HANG_UP, interrupt)
