"""How much of a request one call of the ensemble takes on, and what it may cost."""

from bisect import bisect_right
from itertools import accumulate

from h2ce.api.request import EncodedRequest
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Budget, sequence_counts
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pack import MAX_ROWS

_BUDGET = {"cpu": Budget(12_288, 3_072, MAX_ROWS), "cuda": Budget(16_384, 8_192, MAX_ROWS)}
"""100 places with K = 10 go whole. A piece takes about half as long, and still fills an engine."""
_MOST_CANDIDATES_WHOLE = 128
WINDOW_TOKENS = {"cpu": 4_096, "cuda": 65_536}
"""On a CPU a second call only fills the first one's gaps. A GPU needs many for its batches."""
TEXT_BYTES = 256 * 1024
_BYTES_FOR_A_TOKEN = 4
_ADDED_BYTES = 32  # For special tokens, labels and bucket words.
_BYTES_TOKENIZED_FOR_A_TOKEN = 96
"""Of the slowest text, in the time that a CPU scores one token."""
_HEADROOM, _LEAST_TOKENS = 1.5, 512


def budget_for(text: EncodedRequest, device: str) -> Budget:
    budget, is_usual = _BUDGET[device], len(text.candidates) <= _MOST_CANDIDATES_WHOLE
    return budget if is_usual else budget._replace(whole=budget.piece)


def budget_while_unread(budget: Budget, guess: int) -> Budget:
    """A request that was taken for small is held to that, until its size is known."""
    most = max(_HEADROOM * guess, _LEAST_TOKENS)
    return budget._replace(whole=min(budget.whole, most), piece=min(budget.piece, most))


def next_text(text: EncodedRequest, unread: int) -> EncodedRequest:
    """The first of the unread candidates, and as many more as fit."""
    rest = text.candidates[len(text.candidates) - unread :]
    count = bisect_right(list(accumulate(map(len, rest))), TEXT_BYTES)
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
