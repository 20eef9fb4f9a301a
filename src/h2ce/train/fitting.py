"""Choose stage 2's anchor, and the fewest contenders and survivors that stay within a loss.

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
from h2ce.train.held_out import HeldOut, Outcome

USUAL_CONTENDERS, NO_CONTENDERS = Contenders(6, 5.0), Contenders(0, 0.0)
_CONTENDER_MARGINS = 0.5, 1.0, 2.0, 3.0, 4.0, 5.0
"""No wider: past 5 logits, stage 2 has only sure answers to overturn."""
_ANCHORS = 0.5, 1.0, 2.0, 4.0, 8.0, 16.0
"""At the last, stage 2 settles only what is nearly a tie in stage 1."""
_SHARES = 0.03, 0.06, 0.09, 0.12, 0.16, 0.2, 0.25, 0.3, 0.4, 0.5
_LEAST_SAVING = 0.1
_UNSEEN_FAILURE = 25.0
"""In points. One is counted into every standard error, or a few requests would seem sure."""
_SURE = 2
"""In standard errors."""


def fit_anchor(held_out: HeldOut, contenders: Contenders | None = None) -> float:
    """The weight at which stage 2 gains most surely on stage 1, by the labels."""
    held_out.under(cascade := Cascade(contenders), is_slow=True)
    stage_1, losses = np.array(held_out.quality(held_out.under(Cascade(NO_CONTENDERS)))), {}
    for anchor in (held_out.layout.anchor, *_ANCHORS):
        own = held_out.quality(held_out.anchored(anchor).under(cascade))
        losses[anchor] = _cautious(stage_1 - np.array(own)).mean()
    return min(losses, key=losses.__getitem__)


def refit_contenders(
    held_out: HeldOut, given: Contenders | None, max_loss: float = 1.0
) -> Contenders | None:
    """Those that a model was given stay, unless labels or clicks speak for others.

    More pairs cost time in every request, so they must gain beyond doubt. Clicks are too noisy to
    choose among many settings, and are asked only whether stage 2 is of any use.
    """
    if given is None:
        return fit_contenders(held_out, max_loss)
    if not held_out.can_judge:
        return given
    other = NO_CONTENDERS if held_out.has_clicks else fit_contenders(held_out, max_loss)
    before, after = held_out.under(Cascade(given), is_slow=True), held_out.under(Cascade(other))
    losses = np.array(held_out.quality(before)) - np.array(held_out.quality(after))
    if after.work > before.work:
        return other if _cautious(losses, _SURE).mean() < 0 else given
    return given if held_out.has_clicks and losses.mean() > max_loss / 2 else other


def fit_contenders(held_out: HeldOut, max_loss: float = 1.0) -> Contenders | None:
    """Within the loss of the paper's stage 2, which is None, and half of it of the best plain one.

    Of so many choices some cheap one will be lucky, so one that is cheaper than the usual must pass
    with its standard error too.
    """
    plain = [NO_CONTENDERS, USUAL_CONTENDERS, None]
    grid = product(range(2, DEFAULT_TOP_K + 1), _CONTENDER_MARGINS)
    options = list(dict.fromkeys([*plain, *(Contenders(*each) for each in grid)]))
    work, measures, exact = {}, {}, held_out.under(Cascade(), is_slow=True)
    with progress_bar("Fitting the contenders", len(options)) as advance:
        for option in options:
            outcome = held_out.under(Cascade(option))
            work[option] = outcome.work
            measures[option] = np.array(held_out.quality(outcome) or outcome.against(exact))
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
    held_out: HeldOut,
    contenders: Contenders | None,
    cost: float,
    max_loss: float,
    given: Screen | None = None,
) -> Screen | None:
    """The smallest share within the loss that the contenders leave. If none such saves work, the
    `given` share stays, unless it surely loses more.

    A share is judged against the same model without a screen: by how far the two agree, or else by
    the labels. Those are the fairer judge, since lookalikes that change places are often equally
    good, but it takes many of them to show that a loss is small.
    """
    unscreened = held_out.under(Cascade(contenders), is_slow=True)
    quality = held_out.quality(unscreened)
    allowed = max_loss - np.maximum(0, (contenders and contenders.loss) or 0)

    def is_within(outcome: Outcome, errors: float = 1) -> bool:
        losses = [100 - np.array(outcome.against(unscreened))]
        losses += [np.array(quality) - np.array(held_out.quality(outcome))] if quality else []
        return any((_cautious(each, errors) <= allowed).all() for each in losses)

    # A smaller share would be hidden by the floor here, and then be applied to larger requests.
    least = FEWEST_SURVIVORS / median(len(each.truncated) for each in held_out.requests)
    shares = sorted({round(max(share, least), 3) for share in _SHARES})
    for share in shares:
        screen = Screen(share, cost)
        outcome = held_out.under(Cascade(contenders, screen), is_slow=share == shares[0])
        if outcome.work < (1 - _LEAST_SAVING) * unscreened.work and is_within(outcome):
            return screen
    may_stay = given and is_within(held_out.under(Cascade(contenders, given)), -_SURE)
    return given if may_stay else None


def in_words(contenders: Contenders | None) -> str:
    if contenders is None:
        return "Stage 2 compares the top ten both ways, since fewer pairs lose too much."
    if not contenders.count:
        return "Stage 2 gains little or nothing on held-out requests, so it runs only if asked for."
    return (
        f"Stage 2 compares the first {contenders.count} that are within {contenders.margin:g} "
        "logits of the best."
    )


def _cautious(losses: Values, errors: float = 1) -> Values:
    """From [measures, requests]: each measure's mean, and so many standard errors more."""
    count = losses.shape[1]
    error = np.sqrt((losses.var(axis=1) + _UNSEEN_FAILURE**2 / count) / count)
    cautious: Values = losses.mean(axis=1) + errors * error
    return cautious
