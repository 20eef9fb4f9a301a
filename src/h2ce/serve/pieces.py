"""How much of a request one call of the ensemble takes on, and what it may cost."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Budget, sequence_counts
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.request import EncodedRequest


class Amount(NamedTuple):
    """So many tokens, or what the model scores in so many seconds if that is more."""

    on_cpu: int
    on_gpu: int
    seconds: float

    def tokens(self, device: str, tokens_in_a_second: float = 0) -> int:
        least = self.on_gpu if device == "cuda" else self.on_cpu
        return max(least, round(self.seconds * tokens_in_a_second))


WHOLE = Amount(12_288, 16_384, 0.025)
"""A request of a usual number of candidates goes in one pass up to this: 100 places with K = 10."""
PIECE = Amount(3_072, 4_096, 0.01)
"""Of a larger request. It still fills an engine, and a small request waits little for it."""
ALONE = Amount(0, 0, 0.25)
"""Any request goes in one pass up to this, on a server that has no other callers."""
WINDOW = Amount(4_096, 65_536, 0.025)
"""The work in flight. On a CPU a second call only fills the first one's gaps. A GPU needs many."""
_MOST_CANDIDATES_WHOLE = 128
TEXT_BYTES, _TEXT_BYTES_FOR_A_TOKEN = 256 * 1024, 8
_BYTES_FOR_A_TOKEN = 4
_ADDED_BYTES = 32  # For special tokens, labels and bucket words.
_BYTES_TOKENIZED_FOR_A_TOKEN = 96
"""Of the slowest text, in the time that a CPU scores one token."""
_HEADROOM, _LEAST_TOKENS = 1.5, 512


def budget_for(text: EncodedRequest, device: str, pace: float, is_alone: bool) -> Budget:
    piece = max(PIECE.tokens(device, pace), is_alone * ALONE.tokens(device, pace))
    is_usual = len(text.candidates) <= _MOST_CANDIDATES_WHOLE
    return Budget(max(piece, is_usual * WHOLE.tokens(device, pace)), piece)


def budget_while_unread(budget: Budget, guess: int) -> Budget:
    """A request that was taken for small is held to that, until its size is known."""
    most = max(_HEADROOM * guess, _LEAST_TOKENS)
    return Budget(min(budget.whole, most), min(budget.piece, most))


def next_text(text: EncodedRequest, unread: int, budget: Budget) -> EncodedRequest:
    """The first of the unread candidates, and as many more as fit."""
    rest = text.candidates[len(text.candidates) - unread :]
    most = max(TEXT_BYTES, _TEXT_BYTES_FOR_A_TOKEN * budget.piece)
    count = bisect_right(list(accumulate(map(len, rest))), most)
    return text._replace(candidates=rest[: max(1, count)])


def tokenizing_cost(text: EncodedRequest) -> int:
    size = len(text.query.encode()) + sum(map(len, text.candidates))
    return 1 + size // _BYTES_TOKENIZED_FOR_A_TOKEN


def guess_tokens(layout: Layout, text: EncodedRequest, plan: Plan) -> dict[Stage, int]:
    """From its bytes alone, so that what is refused is never parsed."""
    count, most = len(text.candidates), layout.max_tokens * _BYTES_FOR_A_TOKEN
    mean = sum(min(len(each) + _ADDED_BYTES, most) for each in text.candidates) // max(1, count)
    return {
        stage: sequences * min(len(text.query) + stage.sides * mean, most) // _BYTES_FOR_A_TOKEN
        for stage, sequences in sequence_counts(layout, plan, count).items()
    }
