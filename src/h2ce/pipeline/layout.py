"""What the array stages must know about a model. It needs neither weights nor a tokenizer."""

from dataclasses import dataclass
from enum import StrEnum

from h2ce.api.limits import MAX_CANDIDATES, MAX_TOP_K
from h2ce.pipeline.pack import RowShape
from h2ce.pipeline.sequences import Template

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


@dataclass(frozen=True)
class Layout:
    stages: tuple[Stage, ...]
    """The stages that have weights."""
    template: Template
    max_tokens: int
    channels: int
    packed: bool = True
    """False for a graph that is not ours, and so cannot keep a row's sequences apart."""

    def row_shape(self, stage: Stage) -> RowShape:
        slots = max(1, self.max_tokens // (_TOKENS_FOR_A_SLOT * stage.sides)) if self.packed else 1
        return RowShape(self.max_tokens, slots, stage.sides, max(1, self.channels))
