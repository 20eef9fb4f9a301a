"""What a run met and reached. It is printed at the end, and kept in the checkpoint."""

from collections.abc import Iterator, Sequence
from typing import Self

import msgspec

from h2ce.data.clicks import PositionBias
from h2ce.data.judgements import Judgements
from h2ce.evaluate.agreement import CUTOFF
from h2ce.pipeline.cascade import Cascade
from h2ce.pipeline.layout import Stage
from h2ce.train.fitting import in_words
from h2ce.train.held_out import FEWEST_CLICKED, FEWEST_LABELLED


class StageRecord(msgspec.Struct):
    steps: int = 0
    examples: int = 0
    tied_pairs: int = 0
    validations: dict[int, float] = {}
    """nDCG after that many steps."""

    @property
    def kept_step(self) -> int:
        """The best, and of equally good ones the latest."""
        return max(reversed(self.validations), key=self.validations.__getitem__, default=self.steps)


class Summary(msgspec.Struct):
    requests: int
    without_candidates: int
    without_positive: int
    with_equal_labels: int
    """All above 0, and all the same."""
    stages: dict[Stage, StageRecord] = {}
    cascade: Cascade | None = None
    anchor: float = 0.0
    dropped_screen: bool = False
    is_stage_2_judged: bool = False
    position_bias: PositionBias | None = None

    @classmethod
    def of(cls, requests: Sequence[Judgements]) -> Self:
        empty = sum(len(each.labels) == 0 for each in requests)
        return cls(
            requests=len(requests),
            without_candidates=empty,
            without_positive=sum(not each.has_positive for each in requests) - empty,
            with_equal_labels=sum(each.has_positive and not each.has_order for each in requests),
        )

    def lines(self) -> Iterator[str]:
        yield (
            f"{self.requests:,} requests: {self.without_positive:,} with no positive and "
            f"{self.with_equal_labels:,} with all labels equal, which teach stage 1 only; "
            f"{self.without_candidates:,} with no candidates, left out."
        )
        if self.position_bias:
            yield str(self.position_bias)
        for stage, record in self.stages.items():
            if not record.steps:
                yield f"{stage}: kept as it was given."
                continue
            ties = f"; {record.tied_pairs:,} pairs with equal labels left out"
            yield (
                f"{stage}: {record.examples:,} examples in {record.steps:,} steps"
                f"{ties if stage is Stage.PAIRWISE else ''}."
            )
            if record.validations:
                yield (
                    f"{stage}: kept step {record.kept_step:,}, with validation "
                    f"nDCG@{CUTOFF} {record.validations[record.kept_step]:.2f} "
                    f"({record.validations[0]:.2f} before training)."
                )
        if self.anchor:
            yield f"Stage 2 is anchored to stage 1, with a weight of {self.anchor:g}."
        if self.cascade and Stage.PAIRWISE in self.stages:
            yield in_words(self.cascade.contenders)
            if not self.is_stage_2_judged:
                yield (
                    f"Those settings were not fitted: that takes {FEWEST_LABELLED} labelled "
                    f"requests in --validation, or {FEWEST_CLICKED} pages with a click."
                )
        if self.cascade and self.cascade.screen:
            yield "The screen is kept as it was; `h2ce distill` teaches it what stage 1 learned."
        if self.dropped_screen:
            yield "The screen suited the earlier weights, and is left out; run `h2ce distill`."
