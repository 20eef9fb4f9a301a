"""The one way in which these benchmarks take a time."""

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_turns(rounds: Iterable[Sequence[Callable[[], object]]]) -> NDArray[np.float64]:
    """Seconds, as [round, rival]. Rivals alternate, so a drift in speed touches all alike."""
    return np.array([[seconds(call) for call in rivals] for rivals in rounds])
