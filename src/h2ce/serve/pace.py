"""How fast the server works. Admission and the watchdog both go by this estimate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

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


class Pace:
    """A call takes the time of its tokens, and a fixed time besides.

    On a GPU the fixed part is most of a small call's time. Knowing it lets a call of any size tell
    how fast the server is now. Two timings of an idle server, one small and one large, give it.
    """

    def __init__(self, small: Timing, large: Timing, window: int) -> None:
        """`window` is how many tokens the engines are given at once."""
        slope = (large.seconds - small.seconds) / max(1, large.tokens - small.tokens)
        for_tokens = max(slope * large.tokens, _LEAST_SHARE_FOR_TOKENS * large.seconds)
        self._at_start = large.tokens / min(for_tokens, large.seconds)
        self._fixed_tokens = self._at_start * large.seconds - large.tokens
        # Calls overlap, so the memory must span several, or one is charged for another's time.
        memory = max(_MEMORY_SECONDS, 2 * window / self._at_start)
        self._recent = RecentRatio(memory, self._at_start * large.seconds, large.seconds)

    @property
    def tokens_in_a_second(self) -> float:
        return float(self._recent)

    def seconds(self, tokens: float, calls: int = 1) -> float:
        return (tokens + calls * self._fixed_tokens) / self.tokens_in_a_second

    def record_call(self, tokens: int, seconds: float) -> None:
        self._recent.add(tokens + self._fixed_tokens, seconds)

    def record_rest(self, seconds: float) -> None:
        """An idle server cannot see a slowdown end, so it assumes that one does."""
        recovered = max(self._at_start, self.tokens_in_a_second)
        kept = math.exp(-seconds / self._recent.memory)
        rate = kept * self.tokens_in_a_second + (1 - kept) * recovered
        self._recent.per = max(kept * self._recent.per, self.seconds(1))
        self._recent.amount = rate * self._recent.per
