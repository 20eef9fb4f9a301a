"""What the array stages must know about a model. It needs neither weights nor a tokenizer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from h2ce.pipeline.cascade import Cascade
from h2ce.pipeline.pack import TOKENS_FOR_A_SLOT, RowShape
from h2ce.pipeline.sequences import Template


class Stage(StrEnum):
    SCREEN = "screen"
    POINTWISE = "pointwise"
    PAIRWISE = "pairwise"

    @property
    def sides(self) -> int:
        """How many candidates one sequence holds."""
        return 2 if self is Stage.PAIRWISE else 1


TWO_STAGES = Stage.POINTWISE, Stage.PAIRWISE


@dataclass(frozen=True)
class Layout:
    stages: tuple[Stage, ...]
    """The stages that have weights, in the order in which they run."""
    template: Template
    max_tokens: int
    channels: int
    packed: bool = True
    """False for a graph that is not ours, and so cannot keep a row's sequences apart."""
    cascade: Cascade | None = None
    anchor: float = 0.0
    """The weight w in M(A, B) = sigmoid(w * (s(A) - s(B)) + z(A, B)), where s is stage 1's logit
    and z is stage 2's. The paper's is 0."""

    def cost(self, stage: Stage) -> float:
        """A token's arithmetic, as a share of stage 1's."""
        screen = self.cascade and self.cascade.screen
        return screen.cost if screen and stage is Stage.SCREEN else 1

    def work(self, tokens: Mapping[Stage, int]) -> int:
        """In stage 1's tokens."""
        return math.ceil(sum(self.cost(stage) * count for stage, count in tokens.items()))

    def row_shape(self, stage: Stage) -> RowShape:
        slots = max(1, self.max_tokens // (TOKENS_FOR_A_SLOT * stage.sides)) if self.packed else 1
        return RowShape(self.max_tokens, slots, stage.sides, max(1, self.channels))
