"""What it takes to change the cascade that a model was given."""

import numpy as np
import pytest

from h2ce.data.judgements import Judgements
from h2ce.pipeline.cascade import Contenders, Screen
from h2ce.train.fitting import NO_CONTENDERS, fit_contenders, fit_screen, refit_contenders
from h2ce.train.held_out import HeldOut
from tests.test_cascade import SCREEN, engines_of, held_out, layout_with, tokenized

GIVEN = Contenders(3, 5)


def blurred(value):
    return value + np.sin(7 * value)


@pytest.mark.parametrize(
    ("pages", "sign", "expected"), [(99, -1, GIVEN), (100, -1, NO_CONTENDERS), (100, 1, GIVEN)]
)
def test_enough_clicks_switch_off_a_stage_2_that_does_not_help(pages, sign, expected):
    values = np.random.default_rng(0).normal(0, 3, (pages, 10)).astype(np.float32)
    clicks = [Judgements(1.0 * (own == own.max()), np.ones(10), np.ones(10)) for own in values]
    engines = engines_of(stage_1=blurred, stage_2=lambda a, b: sign * (a - b))
    requests = HeldOut(layout_with(SCREEN), engines, [*map(tokenized, values)], clicks)
    assert refit_contenders(requests, GIVEN) == expected


def test_stage_2_is_widened_only_where_that_surely_gains():
    slightly, surely = (held_out(20, stage_1=own) for own in (blurred, lambda v: blurred(v / 3)))
    assert fit_contenders(slightly).count > 0
    assert refit_contenders(slightly, NO_CONTENDERS) is NO_CONTENDERS
    assert refit_contenders(surely, NO_CONTENDERS) is not NO_CONTENDERS


def test_a_given_screen_stays_unless_it_surely_loses_too_much():
    def fitted(screen):
        return fit_screen(held_out(5, screen=screen), NO_CONTENDERS, 0.1, 1, given)

    given = Screen(0.12, 0.1)
    assert fitted(np.positive) is given
    assert fitted(np.negative) is None
