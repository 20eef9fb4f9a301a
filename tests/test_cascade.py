"""The cascade's rules and their fitting, on candidates that are plain numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import DeadlineExceededError, ModelError
from h2ce.data.judgements import Judgements
from h2ce.pipeline.cascade import FEWEST_SURVIVORS, Cascade, Contenders, Plan, Screen
from h2ce.pipeline.deadline import Deadline
from h2ce.pipeline.flow import Budget
from h2ce.pipeline.layout import Stage
from h2ce.train.fitting import USUAL_CONTENDERS, fit_contenders, fit_screen
from h2ce.train.held_out import HeldOut
from tests.numbers import engines_of, layout_with, rank_numbers, tokenized

SCREEN = Screen(share=0.2, margin=1, cost=0.1)
CASCADE = Cascade(Contenders(4, 3), SCREEN)
VALUES = st.lists(st.integers(-40, 40).map(lambda each: each / 4), max_size=90)


def noisy(value):
    return value + 3 * np.sin(7 * value)


@pytest.mark.parametrize(
    ("cascade", "asked", "expected"),
    [
        (CASCADE, {}, Plan(4, True, 3, SCREEN, may_degrade=True)),
        (CASCADE, {"top_k": 20}, Plan(20, screen=SCREEN)),
        (CASCADE, {"top_k": 0}, Plan(0, screen=SCREEN)),
        (CASCADE, {"half_matrix": True}, Plan(10, True, screen=SCREEN)),
        (CASCADE, {"exact": True}, Plan(10)),
        (CASCADE, {"exact": True, "top_k": 3, "half_matrix": True}, Plan(3, True)),
        (None, {}, Plan(10)),
    ],
)
def test_the_callers_choices_come_first(cascade, asked, expected):
    assert Plan.of(cascade, **asked) == expected


@given(VALUES, st.integers(0, 30))
def test_the_dropped_follow_the_survivors_in_the_screens_order(values, top_k):
    ranked = rank_numbers(values, Plan(top_k, screen=SCREEN), screen=noisy)
    in_order = np.array(values, np.float32)[ranked.order]
    kept = ranked.stage > 0

    assert sorted(ranked.order) == list(range(len(values)))
    assert (np.diff(ranked.stage) <= 0).all()
    assert (np.diff(ranked.score) < 0).all()
    assert len(set(in_order[kept])) >= min(len(set(values)), max(top_k, FEWEST_SURVIVORS))
    np.testing.assert_array_equal(ranked.pointwise[kept], in_order[kept])
    assert not set(in_order[kept]) & set(in_order[~kept])
    if not kept.all():
        estimates, floor = noisy(in_order), ranked.pointwise[kept].min()
        assert (np.diff(estimates[~kept]) <= 0).all()
        assert estimates[~kept].max() <= min(estimates[kept].min(), estimates.max() - SCREEN.margin)
        assert ranked.pointwise[~kept].max() < floor
        capped = np.minimum(estimates[~kept], floor)
        np.testing.assert_allclose(ranked.pointwise[~kept], capped, atol=1e-3)
    for value in set(values):
        assert (np.diff(ranked.order[in_order == value]) > 0).all()


def test_a_screen_that_cannot_tell_them_apart_drops_no_one():
    ranked = rank_numbers(range(80), Plan.of(CASCADE), screen=lambda value: value / 100)
    assert ranked.stage.all()


@pytest.mark.parametrize(("values", "screens"), [(range(15), 0), ([1, 2] * 40, 0), (range(30), 1)])
def test_a_request_too_small_to_gain_skips_the_screen(values, screens):
    batches = []
    rank_numbers(values, Plan.of(CASCADE), batches=batches)
    assert [stage for stage, _ in batches].count(Stage.SCREEN) == screens


@pytest.mark.parametrize(
    ("values", "order", "pairs"),
    [
        ([9, 5, 4], [0, 1, 2], 0),
        ([9, 6, 5], [1, 0, 2], 1),
        ([9, 8.5, 8, 7.5, 7], [3, 2, 1, 0, 4], 6),
    ],
)
def test_only_the_contenders_meet_and_each_pair_once(values, order, pairs):
    batches = []
    ranked = rank_numbers(values, Plan.of(CASCADE), stage_2=lambda a, b: b - a, batches=batches)
    assert ranked.order.tolist() == order
    assert sum(len(lengths) for stage, lengths in batches if stage is Stage.PAIRWISE) == pairs
    assert (ranked.stage == 2).sum() == len(ranked.copeland)


@given(VALUES, st.integers(1, 90))
def test_pieces_change_no_output_and_the_screens_cost_what_the_others_do(values, piece):
    arguments, batches = (values, Plan.of(CASCADE)), []
    in_pieces = rank_numbers(*arguments, Budget(0, piece), screen=noisy, batches=batches)
    for actual, expected in zip(in_pieces, rank_numbers(*arguments, screen=noisy), strict=True):
        np.testing.assert_array_equal(actual, expected)
    for stage, lengths in batches:
        assert len(lengths) == 1 or lengths.sum() * layout_with(SCREEN).cost(stage) <= piece + 1e-6


@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
def test_a_screen_that_is_not_finite_is_an_error(broken):
    with pytest.raises(ModelError, match="not finite"):
        rank_numbers(range(80), Plan.of(CASCADE), screen=lambda v: np.where(v == 79, broken, v))


@pytest.mark.parametrize(
    ("asked", "timeout", "outcome"),
    [({}, 99, "whole"), ({}, 5, "degraded"), ({"top_k": 4}, 5, "whole"), ({"top_k": 4}, 3, "late")],
)
def test_stage_2_is_left_out_only_if_it_is_the_models_choice_and_would_be_late(
    monkeypatch, asked, timeout, outcome
):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def in_4_seconds(values):
        now[0] += 4
        return values

    def ranked():
        scorers = {"stage_1": in_4_seconds, "stage_2": lambda a, b: b - a}
        plan = Plan.of(CASCADE, **asked)
        return rank_numbers([1, 2, 3, 4], plan, deadline=Deadline.after(timeout), **scorers)

    if outcome == "late":
        with pytest.raises(DeadlineExceededError):
            ranked()
    else:
        expected = ([3, 2, 1, 0], [1] * 4) if outcome == "degraded" else ([0, 1, 2, 3], [2] * 4)
        answer = ranked()
        assert (answer.order.tolist(), answer.stage.tolist()) == expected
        assert answer.degraded.item() == (outcome == "degraded")


@pytest.mark.parametrize("count", [500, 513])
def test_a_last_piece_of_one_candidate_does_not_pass_for_a_slow_engine(monkeypatch, count):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def in_a_tenth(values):
        now[0] += 0.1
        return values

    plan, budget = Plan.of(Cascade(Contenders(6, 5))), Budget(0, 6 * 128)
    ranked = rank_numbers(range(count), plan, budget, Deadline.after(1), stage_1=in_a_tenth)
    assert not ranked.degraded


def held_out(count=50, **scorers):
    """The label marks the highest number."""
    values = np.random.default_rng(0).normal(0, 3, (count, 60)).astype(np.float32)
    labels = [Judgements((own == own.max()).astype(float), np.ones(60)) for own in values]
    return HeldOut(layout_with(SCREEN), engines_of(**scorers), [*map(tokenized, values)], labels)


def test_a_stage_2_that_hurts_gets_no_contenders():
    fitted = fit_contenders(held_out(stage_2=lambda a, b: b - a))
    assert fitted.count == 0
    assert max(fitted.loss) < 0


def test_a_stage_2_that_helps_gets_the_few_that_it_needs():
    requests = held_out(stage_1=lambda value: value + np.sin(7 * value))
    few = fit_contenders(requests, max_loss=2)
    assert requests.quality(requests.under(Cascade(Contenders(0, 0)))).top_1.mean() < 90
    assert requests.quality(requests.under(Cascade(few))).top_1.mean() == 100
    assert 2 <= few.count < 10
    assert few.margin <= 2


def test_few_requests_are_no_reason_to_go_below_the_usual_contenders():
    requests = held_out(count=20, stage_1=lambda value: value + np.sin(7 * value))
    works = (
        requests.under(Cascade(each)).work for each in (fit_contenders(requests), USUAL_CONTENDERS)
    )
    assert len(set(works)) == 1


def test_a_worse_screen_keeps_more_and_a_useless_one_is_not_chosen():
    def fitted(screen):
        return fit_screen(held_out(screen=screen), Contenders(0, 0), cost=0.1, max_loss=1)

    assert fitted(np.positive).usual_share == 0.2 < fitted(noisy).usual_share
    assert fitted(lambda value: 9 * np.sin(99 * value)) is None
