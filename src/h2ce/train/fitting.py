"""Choose the cheapest contenders, and the cheapest survivors, that stay within a loss.

A loss is in points of nDCG@5 or of top-1, whichever falls more.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from statistics import median

import msgspec
import numpy as np

from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.pipeline.cascade import FEWEST_SURVIVORS, Cascade, Contenders, Screen
from h2ce.terminal.progress import progress_bar
from h2ce.train.held_out import HeldOut, Measures

USUAL_CONTENDERS, NO_CONTENDERS = Contenders(6, 5.0), Contenders(0, 0.0)
_CONTENDER_MARGINS = 0.5, 1.0, 2.0, 3.0, 4.0, 5.0
"""No wider: past 5 logits, stage 2 has only sure answers to overturn."""
_SHARES = 0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5
_SCREEN_MARGINS = 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0


class ContendersFit(msgspec.Struct):
    contenders: Contenders | None
    loss: float | None = None
    """Against the paper's stage 2, and below 0 for a gain. None if nothing was fitted."""

    def lines(self) -> Iterator[str]:
        if (few := self.contenders) is None:
            yield "Stage 2 compares the top ten both ways, since fewer pairs lose too much."
        elif not few.count:
            yield "Stage 2 does not help on the held-out requests, so it runs only when asked for."
        else:
            yield (
                f"Stage 2 compares the first {few.count} that are within {few.margin:g} logits of "
                f"the best{' (not fitted in this run)' if self.loss is None else ''}."
            )


def fit_contenders(held_out: HeldOut, max_loss: float = 0.5) -> ContendersFit:
    """By the labels, if there are any, and then against the best of three plain choices."""
    plain = [None, NO_CONTENDERS, USUAL_CONTENDERS]
    grid = product(range(2, DEFAULT_TOP_K + 1), _CONTENDER_MARGINS)
    options = list(dict.fromkeys([*plain, *(Contenders(*each) for each in grid)]))
    work, means = {}, {}
    with progress_bar("Fitting the contenders", len(options)) as advance:
        for option in options:
            outcome = held_out.under(Cascade(option))
            measures = held_out.quality(outcome) or outcome.against(held_out.exact)
            work[option], means[option] = outcome.work, np.mean(measures, axis=1)
            advance("")
    best = max((means[option] for option in plain), key=sum)
    within = (option for option in options if (best - means[option]).max() <= max_loss)
    chosen = min(within, key=lambda option: (work[option], option != NO_CONTENDERS))
    return ContendersFit(chosen, float((means[None] - means[chosen]).max()))


def fit_screen(
    held_out: HeldOut, contenders: Contenders | None, cost: float, max_loss: float
) -> Screen | None:
    """None if no screen both saves work and stays within the loss.

    It is judged against the same model without it, and never by labels: a screen can gain on those
    only by luck, which would hide what it drops.
    """
    unscreened = held_out.under(Cascade(contenders))
    # A smaller share would be hidden by the floor here, and then be applied to larger requests.
    least = FEWEST_SURVIVORS / median(len(each.truncated) for each in held_out.requests)
    shares = sorted({round(max(share, least), 3) for share in _SHARES})
    chosen, cheapest = None, unscreened
    with progress_bar("Fitting the screen", len(shares)) as advance:
        for share in shares:
            for margin in _SCREEN_MARGINS:
                outcome = held_out.under(Cascade(contenders, screen := Screen(share, margin, cost)))
                if outcome.work >= cheapest.work:
                    break
                if _cautious_loss(outcome.against(unscreened)) <= max_loss:
                    chosen, cheapest = screen, outcome
                    break
            advance("")
    survived = np.concatenate([ranking.stage > 0 for ranking in cheapest.rankings])
    return chosen and replace(chosen, usual_share=round(float(survived.mean()), 3))


def _cautious_loss(measures: Measures) -> float:
    """With a standard error added, since the cheapest that passes is likely to have been lucky."""
    return max(float(100 - each.mean() + each.std() / math.sqrt(len(each))) for each in measures)
