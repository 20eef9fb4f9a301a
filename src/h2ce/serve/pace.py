"""How fast the server works. Admission and the watchdog both go by this estimate."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

_MEMORY_SECONDS = 2
_LEAST_SHARE_FOR_TOKENS = 0.1
"""Of a large call's time. Noise must not make tokens seem to cost nothing."""


@dataclass
class RecentRatio:
    """Of two sums, which forget all but about the last `memory` of the second."""

    memory: float
    amount: float
    per: float

    def add(self, amount: float, per: float) -> None:
        kept = math.exp(-per / self.memory)
        # A sample that is longer than the memory has been partly forgotten too.
        weight = (1 - kept) * self.memory / per if kept < 1 else 1
        self.amount = kept * self.amount + weight * amount
        self.per = kept * self.per + weight * per

    def __float__(self) -> float:
        return self.amount / self.per


class Timing(NamedTuple):
    tokens: float
    seconds: float


class Speed(NamedTuple):
    """A model's, on an idle server. A call takes the time of its tokens, and a fixed time besides.

    On a GPU the fixed part is most of a small call's time. Knowing it lets a call of any size tell
    how fast the server is now.
    """

    tokens_in_a_second: float
    fixed_seconds: float

    @classmethod
    def of(cls, small: Timing, large: Timing) -> Self:
        slope = (large.seconds - small.seconds) / max(1, large.tokens - small.tokens)
        share = min(max(slope * large.tokens / large.seconds, _LEAST_SHARE_FOR_TOKENS), 1)
        return cls(large.tokens / (share * large.seconds), (1 - share) * large.seconds)


class Pace:
    """The tokens that the server has lately got through in a second."""

    def __init__(self, at_start: float, window: int) -> None:
        """`window` is how many tokens the engines are given at once."""
        # Calls overlap, so the memory must span several, or one is charged for another's time.
        memory = max(_MEMORY_SECONDS, 2 * window / at_start)
        self._at_start, self._recent = at_start, RecentRatio(memory, window, window / at_start)

    def __float__(self) -> float:
        return float(self._recent)

    def record_work(self, tokens: float, seconds: float) -> None:
        self._recent.add(tokens, seconds)

    def record_rest(self, seconds: float) -> None:
        """An idle server cannot see a slowdown end, so it assumes that one does."""
        kept, before = math.exp(-seconds / _MEMORY_SECONDS), float(self)
        self._recent.per = max(kept * self._recent.per, 1 / before)
        rate = kept * before + (1 - kept) * max(self._at_start, before)
        self._recent.amount = rate * self._recent.per
