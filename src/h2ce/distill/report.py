"""What a cascade gains and loses on the held-out requests."""

from collections.abc import Iterator
from typing import Self

import msgspec

from h2ce.evaluate.metrics import Difference, paired_difference
from h2ce.pipeline.cascade import FEWEST_SURVIVORS, Cascade
from h2ce.pipeline.layout import Stage
from h2ce.train.fitting import in_words
from h2ce.train.held_out import HeldOut


class Quality(msgspec.Struct):
    exact: float
    change: Difference


class Report(msgspec.Struct):
    requests: int
    cascade: Cascade
    has_stage_2: bool
    arithmetic: float
    """As a share of the exact ranking's."""
    exact_ms: float
    cascade_ms: float
    agreement: float
    worst_agreement: float
    quality: dict[str, Quality]

    @classmethod
    def of(cls, held_out: HeldOut, cascade: Cascade) -> Self:
        exact, own = held_out.under(Cascade(), is_slow=True), held_out.under(cascade)
        agreement = own.against(exact).ndcg
        labelled = zip(
            ("nDCG@5", "nDCG@1"),
            held_out.quality(exact) or (),
            held_out.quality(own) or (),
            strict=False,
        )
        return cls(
            len(agreement),
            cascade,
            Stage.PAIRWISE in held_out.layout.stages,
            own.work / exact.work,
            held_out.milliseconds(Cascade()),
            held_out.milliseconds(cascade),
            float(agreement.mean()),
            float(agreement.min()),
            {
                name: Quality(float(was.mean()), paired_difference(now, was))
                for name, was, now in labelled
            },
        )

    def lines(self) -> Iterator[str]:
        if screen := self.cascade.screen:
            yield (
                f"The screen costs {screen.cost:.0%} of stage 1. It passes on its best "
                f"{screen.share:.0%} of the candidates, and at least {FEWEST_SURVIVORS}."
            )
        if self.has_stage_2:
            yield in_words(self.cascade.contenders)
        yield f"Against the exact ranking, on the {self.requests:,} requests that it was fitted on:"
        rows = {
            "Arithmetic": f"{1 / self.arithmetic:.1f} times less",
            "Time": f"{self.cascade_ms:,.0f} ms a request, and not {self.exact_ms:,.0f}, in torch",
            "Agreement": (
                f"nDCG@5 {self.agreement:.2f} with its scores as gains, and at worst "
                f"{self.worst_agreement:.2f}"
            ),
        }
        for name, each in self.quality.items():
            rows[name] = f"{each.exact:.2f} by the labels, and changed by {each.change}"
        yield from (f"  {name:<11} {words}" for name, words in rows.items())
