"""The cascade's rules and their fitting, on candidates that are plain numbers."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from h2ce import DeadlineExceededError, ModelError
from h2ce.api.limits import MAX_TOP_K
from h2ce.data.judgements import Judgements
from h2ce.pipeline.cascade import FEWEST_SURVIVORS, Cascade, Contenders, Plan, Screen
from h2ce.pipeline.deadline import Deadline
from h2ce.pipeline.flow import Budget
from h2ce.pipeline.layout import Stage
from h2ce.train.fitting import USUAL_CONTENDERS, fit_anchor, fit_contenders, fit_screen
from h2ce.train.held_out import HeldOut
from tests.numbers import engines_of, layout_with, rank_numbers, tokenized

SCREEN = Screen(share=0.2, cost=0.1)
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
def test_the_best_survivors_lead_and_all_others_follow_in_one_order(values, top_k):
    ranked = rank_numbers(values, Plan(top_k, screen=SCREEN), screen=noisy)
    in_order = np.array(values, np.float32)[ranked.order]
    kept = ranked.stage > 0

    assert sorted(ranked.order) == list(range(len(values)))
    assert (np.diff(ranked.score) < 0).all()
    assert (np.diff(ranked.pointwise) <= 0).all()
    np.testing.assert_array_equal(ranked.pointwise[kept], in_order[kept])
    assert not set(in_order[kept]) & set(in_order[~kept])
    if not kept.all():
        places = max(top_k, FEWEST_SURVIVORS, math.ceil(len(set(values)) / 5))
        assert len(set(in_order[kept])) == places
        estimates = noisy(in_order)
        assert (np.diff(estimates[~kept]) <= 0).all()
        assert estimates[~kept].max() <= estimates[kept].min()
        last_leader = min(sorted(set(in_order[kept]))[-5], in_order[max(0, top_k - 1)])
        assert ranked.pointwise[~kept].max() < last_leader
        capped = np.minimum(estimates[~kept], last_leader)
        np.testing.assert_allclose(ranked.pointwise[~kept], capped, atol=1e-3)
    for value in set(values):
        assert (np.diff(ranked.order[in_order == value]) > 0).all()


@pytest.mark.parametrize("top_k", [None, 20, 30])
def test_a_survivor_that_stage_1_rejects_drags_no_score_down(top_k):
    good, poor, impostor = np.linspace(2, 4, 69), np.linspace(-6, -4, 30), -3.5
    values, plan = [*good, *poor, impostor], Plan.of(CASCADE, top_k)
    ranked = rank_numbers(values, plan, screen=lambda v: np.where(v == impostor, 9, v))
    assert (ranked.score >= 0.5).sum() == 69
    assert (ranked.order[69], ranked.stage[69]) == (99, 1)


@pytest.mark.parametrize("screen", [np.positive, np.zeros_like, lambda value: value / 100])
def test_as_many_survive_however_alike_the_screen_finds_them(screen):
    ranked = rank_numbers(range(100), Plan.of(CASCADE), screen=screen)
    assert np.count_nonzero(ranked.stage) == 20


def test_a_dropped_candidate_never_contends_though_its_estimate_is_close():
    values = [9, 8.9, 8.8, 8.7, 8.6, 8.5, *np.linspace(-9, 0, 94)]
    plan = Plan.of(Cascade(Contenders(10, 1), SCREEN))
    ranked = rank_numbers(values, plan, screen=lambda value: 50 + value)
    assert ranked.stage[:8].tolist() == [2] * 6 + [0] * 2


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


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=8, unique=True), st.data())
def test_copies_of_any_candidate_change_no_ones_place(values, data):
    def ranked(values):
        scorers = {"stage_1": lambda value: value / 9, "stage_2": lambda a, b: np.sin(3 * a - b)}
        answer = rank_numbers(values, Plan.of(CASCADE), anchor=1, **scorers)
        assert len(answer.copeland) == (answer.stage == 2).sum() <= MAX_TOP_K
        return [values[index] for index in answer.order]

    copies = [data.draw(st.sampled_from(values))] * data.draw(st.sampled_from([1, 2, 50]))
    assert ranked(copies + values) == sorted(copies + values, key=ranked(values).index)


@given(st.sampled_from([0, 0.5, 1, 4]), st.booleans(), st.data())
def test_stage_2_corrects_stage_1s_difference_and_adds_the_boosts_in_full(anchor, half, data):
    values = data.draw(st.lists(st.integers(-9, 9), min_size=2, max_size=6, unique=True))
    boosts = [data.draw(st.sampled_from([0, 0.3, -30])) for _ in values]
    ranked = rank_numbers(
        values, Plan(6, half), anchor=anchor, boosts=boosts, stage_2=lambda a, b: np.sin(a - b)
    )
    s, b = np.array(values)[ranked.order], np.array(boosts)[ranked.order]
    z, ahead = np.sin(s[:, None] - s), anchor * s + max(1, anchor) * b
    np.testing.assert_allclose(ranked.pointwise, s + b, atol=1e-5)
    np.testing.assert_allclose(ranked.preferences, expit(ahead[:, None] - ahead + z), atol=1e-5)


@given(VALUES, st.integers(0, 12), st.booleans())
def test_an_anchored_stage_2_that_says_nothing_keeps_stage_1s_order(values, top_k, half):
    ranked = rank_numbers(values, Plan(top_k, half), anchor=1, stage_2=lambda a, b: 0 * a)
    np.testing.assert_array_equal(ranked.order, rank_numbers(values, Plan(0)).order)


def test_a_boost_counts_at_the_screen():
    ranked = rank_numbers(np.arange(80) / 9, Plan.of(CASCADE), boosts=[30, *[0] * 78, -30])
    assert (ranked.order[0], ranked.stage[0], ranked.pointwise[0]) == (0, 1, 30)
    assert (ranked.order[-1], ranked.stage[-1]) == (79, 0)


def test_the_boost_decides_between_equal_texts_whatever_side_stage_2_favours():
    ranked = rank_numbers(
        [1, 1, 1], Plan.of(CASCADE), boosts=[0, 0.2, 0.1], stage_2=lambda a, b: a - 9
    )
    assert ranked.order.tolist() == [1, 2, 0]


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


@pytest.mark.parametrize(
    ("asked", "timeout", "pieces", "stage"),
    [
        ({}, 9, None, 2),
        ({}, 0.3, None, 0),
        ({}, 0.55, Budget(0, 60), 0),
        ({"top_k": 0}, 0.3, None, -1),
    ],
)
def test_the_screen_answers_where_stage_1_would_be_late(monkeypatch, asked, timeout, pieces, stage):
    """The screen takes 0.1 s, and stage 1 takes 0.4, or in pieces 0.7."""
    now, values = [0], np.arange(100, dtype=np.float32) / 10
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def taking(seconds_for_each, scorer):
        def score(values):
            now[0] += seconds_for_each * len(values)
            return scorer(values)

        return score

    def ranked():
        stage_1 = taking(0.035 if pieces else 0.02, np.positive)
        scorers = {"screen": taking(0.001, noisy), "stage_1": stage_1}
        plan = Plan.of(CASCADE, **asked)
        return rank_numbers(values, plan, pieces, Deadline.after(timeout), **scorers)

    if stage < 0:
        with pytest.raises(DeadlineExceededError):
            ranked()
        return
    answer = ranked()
    assert (answer.stage[0], answer.degraded.item()) == (stage, stage == 0)
    assert (answer.tokens.item() > 600) == bool(stage or pieces)
    if stage == 0:
        assert not answer.stage.any()
        np.testing.assert_array_equal(answer.order, np.argsort(-noisy(values)))
        np.testing.assert_allclose(answer.score, expit(noisy(values)[answer.order]), atol=1e-5)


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


def held_out(count=50, is_right=lambda values: values == values.max(), **scorers):
    values = np.random.default_rng(0).normal(0, 3, (count, 60)).astype(np.float32)
    labels = [Judgements(is_right(own).astype(float), np.ones(60)) for own in values]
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

    assert fitted(np.positive).share == 0.2 < fitted(lambda v: v + 5 * np.sin(7 * v)).share
    assert fitted(lambda value: 9 * np.sin(99 * value)) is None


def test_labels_allow_a_screen_that_only_swaps_equally_good_candidates():
    def fitted(is_right):
        def screen(value):
            return np.where(value > 0, 5 + np.sin(99 * value), value)

        return fit_screen(held_out(50, is_right, screen=screen), Contenders(0, 0), 0.1, max_loss=1)

    assert fitted(lambda values: values > 0).share == 0.2
    assert fitted(lambda values: values == values.max()) is None


def test_the_anchor_is_heavy_on_a_stage_2_that_hurts_and_light_on_one_that_helps():
    def blurred(value):
        return value + np.sin(7 * value)

    assert fit_anchor(held_out(stage_2=lambda a, b: 5 * (b - a))) >= 8
    assert fit_anchor(held_out(stage_1=blurred)) <= 0.5
