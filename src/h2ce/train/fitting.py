"""Choose the cheapest contenders, and the cheapest survivors, that stay within a loss.

A loss is in points, and bounds nDCG@5 and top-1 alike.
"""

from dataclasses import replace
from itertools import product
from statistics import median

import numpy as np

from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.evaluate.metrics import Values
from h2ce.pipeline.cascade import FEWEST_SURVIVORS, Cascade, Contenders, Screen
from h2ce.terminal.progress import progress_bar
from h2ce.train.held_out import HeldOut

USUAL_CONTENDERS, NO_CONTENDERS = Contenders(6, 5.0), Contenders(0, 0.0)
_CONTENDER_MARGINS = 0.5, 1.0, 2.0, 3.0, 4.0, 5.0
"""No wider: past 5 logits, stage 2 has only sure answers to overturn."""
_SHARES = 0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5
_SCREEN_MARGINS = 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0
_LEAST_SAVING = 0.1
_UNSEEN_FAILURE = 25.0
"""In points. One is counted into every standard error, or a few requests would seem sure."""


def fit_contenders(held_out: HeldOut, max_loss: float = 1.0) -> Contenders | None:
    """Within the loss of the paper's stage 2, which is None, and half of it of the best plain one.

    Of so many choices some cheap one will be lucky, so one that is cheaper than the usual must pass
    with its standard error too.
    """
    plain = [NO_CONTENDERS, USUAL_CONTENDERS, None]
    grid = product(range(2, DEFAULT_TOP_K + 1), _CONTENDER_MARGINS)
    options = list(dict.fromkeys([*plain, *(Contenders(*each) for each in grid)]))
    work, measures = {}, {}
    with progress_bar("Fitting the contenders", len(options)) as advance:
        for option in options:
            outcome = held_out.under(Cascade(option))
            work[option] = outcome.work
            measures[option] = np.array(
                held_out.quality(outcome) or outcome.against(held_out.exact)
            )
            advance("")
    best = max(plain, key=lambda option: measures[option].mean())

    def passes(option: Contenders | None) -> bool:
        behind = measures[best] - measures[option]
        is_bold = work[option] < work[USUAL_CONTENDERS]
        losses = _cautious(behind) if is_bold else behind.mean(axis=1)
        return option == best or bool(losses.max() <= max_loss / 2)

    lost = {option: (measures[None] - own).mean(axis=1) for option, own in measures.items()}
    within = (option for option in options if lost[option].max() <= max_loss and passes(option))
    chosen = min(within, key=work.__getitem__, default=None)
    return chosen and replace(chosen, loss=tuple(lost[chosen].round(2).tolist()))


def fit_screen(
    held_out: HeldOut, contenders: Contenders | None, cost: float, max_loss: float
) -> Screen | None:
    """None if no screen both saves work and stays within the loss that the contenders leave.

    It is judged against the same model without it, and never by labels: a screen can gain on those
    only by luck, which would hide what it drops.
    """
    unscreened = held_out.under(Cascade(contenders))
    allowed = max_loss - np.maximum(0, (contenders and contenders.loss) or 0)
    # A smaller share would be hidden by the floor here, and then be applied to larger requests.
    least = FEWEST_SURVIVORS / median(len(each.truncated) for each in held_out.requests)
    shares = sorted({round(max(share, least), 3) for share in _SHARES})
    chosen, work_to_beat = None, (1 - _LEAST_SAVING) * unscreened.work
    with progress_bar("Fitting the screen", len(shares)) as advance:
        for share in shares:
            for margin in _SCREEN_MARGINS:
                outcome = held_out.under(Cascade(contenders, Screen(share, margin, cost)))
                if outcome.work >= work_to_beat:
                    break
                if (_cautious(100 - np.array(outcome.against(unscreened))) <= allowed).all():
                    survived = np.concatenate([each.stage > 0 for each in outcome.rankings]).mean()
                    chosen = Screen(share, margin, cost, round(float(survived), 3))
                    work_to_beat = outcome.work
                    break
            advance("")
    return chosen


def in_words(contenders: Contenders | None) -> str:
    if contenders is None:
        return "Stage 2 compares the top ten both ways, since fewer pairs lose too much."
    if not contenders.count:
        return "Stage 2 gains little or nothing on held-out requests, so it runs only if asked for."
    return (
        f"Stage 2 compares the first {contenders.count} that are within {contenders.margin:g} "
        f"logits of the best{' (not fitted)' if contenders.loss is None else ''}."
    )


def _cautious(losses: Values) -> Values:
    """From [measures, requests]: each measure's mean, and a standard error more."""
    count = losses.shape[1]
    errors = np.sqrt((losses.var(axis=1) + _UNSEEN_FAILURE**2 / count) / count)
    cautious: Values = losses.mean(axis=1) + errors
    return cautious
