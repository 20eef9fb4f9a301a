"""Whether more work fits before a caller's timeout, at the pace that its own job has just had."""

import math
import time
from dataclasses import dataclass
from typing import Self

_SLOWER = 1.25
"""Than the last batch. Pairs are longer, and few of them fill an engine less well."""
_SHARE_TO_ANSWER, _MOST_SECONDS_TO_ANSWER = 0.1, 0.05


@dataclass
class Deadline:
    """Times are the monotonic clock's, which all of a machine's processes share."""

    at: float = math.inf
    seconds_to_answer: float = 0.0
    """Held back for ranking, and for the way to the caller."""
    seconds_for_a_token: float = 0.0
    batch_began: float = 0.0
    batch_work: float = 0.0

    @classmethod
    def after(cls, timeout: float) -> Self:
        reserve = min(_SHARE_TO_ANSWER * timeout, _MOST_SECONDS_TO_ANSWER)
        return cls(time.monotonic() + timeout, reserve)

    def begin(self, work: float) -> None:
        self.batch_began, self.batch_work = time.monotonic(), work

    def end(self) -> None:
        """The pace takes in any wait behind other requests, which the next batch will meet too."""
        self.seconds_for_a_token = (time.monotonic() - self.batch_began) / self.batch_work

    def allows(self, work: float) -> bool:
        needed = _SLOWER * work * self.seconds_for_a_token + self.seconds_to_answer
        return time.monotonic() + needed <= self.at
