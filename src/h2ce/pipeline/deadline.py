"""Whether more work fits before a caller's timeout, at the pace that its own job has had."""

import math
import time
from dataclasses import dataclass
from typing import Self

_SLOWER = 1.25
"""Than the job so far. Pairs are longer, and few of them fill an engine less well."""
_SHARE_TO_ANSWER, _MOST_SECONDS_TO_ANSWER = 0.1, 0.05


@dataclass
class Deadline:
    """Times are the monotonic clock's, which all of a machine's processes share."""

    at: float = math.inf
    seconds_to_answer: float = 0.0
    """Held back for ranking, and for the way to the caller."""
    scoring_seconds: float = 0.0
    """With any wait for an engine, which the next batch will meet too."""
    batch_began: float = 0.0

    @classmethod
    def after(cls, timeout: float) -> Self:
        reserve = min(_SHARE_TO_ANSWER * timeout, _MOST_SECONDS_TO_ANSWER)
        return cls(time.monotonic() + timeout, reserve)

    def begin_batch(self) -> None:
        self.batch_began = time.monotonic()

    def end_batch(self) -> None:
        self.scoring_seconds += time.monotonic() - self.batch_began

    def allows(self, work: int, work_done: int) -> bool:
        needed = _SLOWER * self.scoring_seconds * work / work_done + self.seconds_to_answer
        return time.monotonic() + needed <= self.at
