"""What the server's processes tell each other. None of it is stored, or meant for callers."""

import msgspec

INVALID = "invalid: "
"""Begins a step's error if the request is at fault. A call from a model loses the error's code."""

DEVICE, SUPERVISOR = "H2CE_DEVICE", "H2CE_SUPERVISOR"
"""Variables that `h2ce serve` sets. The last names its socket, where it asks for the status."""
REPORT, DRAIN = b"report", b"drain"
STEP_LOST = "the process of one of its steps died or froze, perhaps for lack of memory"


class Status(msgspec.Struct):
    is_checked: bool
    is_draining: bool
    fault: str | None
    requests: int
