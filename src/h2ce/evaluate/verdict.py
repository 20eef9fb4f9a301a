"""Whether a model beats another order, and whether the requests are enough to tell."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import msgspec
import numpy as np

from h2ce.evaluate.metrics import Difference, Values, paired_difference
from h2ce.evaluate.orders import CASCADE, INPUT_ORDER
from h2ce.terminal.tables import print_rows

_NEGLIGIBLE = 1.0
"""In points of nDCG."""
_FOR_FOUR_CHANCES_IN_FIVE = 2
"""Times the requests at which the interval would just reach 0."""


class Verdict(msgspec.Struct):
    run: str
    """The model's."""
    ndcg: float
    rival: str
    rival_ndcg: float
    gain: Difference
    finding: Literal["better", "worse", "alike", "unclear"]

    @classmethod
    def of(cls, run: str, rival: str, ndcgs: Mapping[str, Values], weights: Values) -> Self:
        ours, theirs = (float(np.average(ndcgs[name], weights=weights)) for name in (run, rival))
        gain = paired_difference(ndcgs[run], ndcgs[rival], weights)
        verdict = cls(run, ours, rival, theirs, gain, "unclear")
        if gain.low is not None and gain.high is not None:
            if gain.low > 0 or gain.high < 0:
                verdict.finding = "better" if gain.low > 0 else "worse"
            elif max(-gain.low, gain.high) <= _NEGLIGIBLE:
                verdict.finding = "alike"
        return verdict

    def in_words(self, rival: str, requests: int, noun: str) -> str:
        if self.finding in ("better", "worse"):
            return f"The model is {self.finding} than {rival}: these {noun} are enough to tell."
        if self.finding == "alike":
            return f"The model is within a point of {rival}: these {noun} are enough to tell."
        words = f"These {noun} are too few to tell whether the model is better than {rival}"
        if self.gain.low is None or self.gain.high is None:
            return f"{words}."
        size, margin = max(abs(self.gain.mean), _NEGLIGIBLE), (self.gain.high - self.gain.low) / 2
        needed = float(f"{requests * _FOR_FOUR_CHANCES_IN_FIVE * max(1, margin / size) ** 2:.2g}")
        return f"{words}; about {needed:,.0f} would show a difference of {size:.1f}."


def print_verdicts(
    verdicts: Sequence[Verdict], measure: str, requests: int, is_a_log: bool
) -> None:
    noun, first = "pages with a click" if is_a_log else "requests", verdicts[0]
    logged = {INPUT_ORDER: "logged order"} if is_a_log else {}
    names = [f"the {logged.get(each.rival, each.rival)}" for each in verdicts]
    gain, order = "The model's gain (95% interval)", f"On {requests:,} {noun}"
    rows = [
        {order: name.capitalize(), measure: f"{each.rival_ndcg:.2f}", gain: str(each.gain)}
        for name, each in zip(names, verdicts, strict=True)
    ]
    how = "as served" if first.run == CASCADE else first.run
    rows.append({order: f"The model, {how}", measure: f"{first.ndcg:.2f}", gain: ""})
    print_rows(rows, left=[order], widest=None)
    for name, each in zip(names, verdicts, strict=True):
        print(each.in_words(name, requests, noun))
    print()
