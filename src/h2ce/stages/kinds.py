"""The two model stages."""

from enum import StrEnum

from h2ce.limits import MAX_CANDIDATES, MAX_TOP_K
from h2ce.stages.pack import RowShape

_TOKENS_FOR_A_SLOT = 16  # Hardly any query and candidate are shorter, so slots seldom run out.


class Stage(StrEnum):
    POINTWISE = "pointwise"
    PAIRWISE = "pairwise"

    @property
    def sides(self) -> int:
        """How many candidates one sequence holds."""
        return 1 if self is Stage.POINTWISE else 2

    @property
    def max_rows(self) -> int:
        """Triton never splits a request, so a batch must hold the largest at a row a sequence."""
        return MAX_CANDIDATES if self is Stage.POINTWISE else MAX_TOP_K * (MAX_TOP_K - 1)

    def row_shape(self, max_tokens: int, channels: int) -> RowShape:
        slots = max(1, max_tokens // (_TOKENS_FOR_A_SLOT * self.sides))
        return RowShape(max_tokens, slots, self.sides, max(1, channels))
