"""The front's scheduling and its watchdog, on simulated time."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import ModelError
from h2ce.api.limits import MAX_QUEUED_SECONDS
from h2ce.pipeline.flow import Budget
from h2ce.pipeline.request import EncodedRequest
from h2ce.serve import pieces
from h2ce.serve.pace import Pace, Speed, Timing
from h2ce.serve.pieces import TEXT_BYTES, budget_for, budget_while_unread, next_text
from h2ce.serve.queue import MAX_CALLS, Capacity, Entry, Queue, Refusal
from h2ce.serve.watchdog import LEAST_PATIENCE_SECONDS, TICK_SECONDS, Watchdog

SMALL, USUAL, LARGE = 400, 8_000, 35_000
PACE = USUAL
"""So a second is a usual request."""
BUDGET = budget_for(EncodedRequest.from_arguments("", []), "cpu", PACE, is_alone=False)
WINDOW = pieces.WINDOW.tokens("cpu", PACE)


@dataclass(eq=False, kw_only=True)
class Request(Entry):
    arrived: float = 0
    timeout: float = math.inf


def new_queue(window=WINDOW, **capacity):
    queue = Queue(Capacity(**capacity), window)
    queue.pace = Pace(PACE, window)
    return queue


def admitted(queue, *sizes):
    requests = [Request(size, BUDGET) for size in sizes]
    assert [queue.admit(each, 0) for each in requests] == [None] * len(sizes)
    return requests


def finish_call(queue, request, now=0):
    scored = min(request.size, request.scored + request.budget.for_job(request.size))
    queue.end_call(request, scored, now)
    request.tokenizing = 0
    return scored == request.size and queue.remove(request)


def simulate(queue, arrivals):
    """One engine takes calls in turn. Give each request's outcome, and when it came."""
    events = [(each.arrived, order, "arrives", each) for order, each in enumerate(arrivals)]
    order, free_at, outcomes = len(events), 0, {}
    while events:
        now, _, event, request = heapq.heappop(events)
        if event == "arrives" and (refusal := queue.admit(request, now, request.timeout)):
            outcomes[request] = refusal, now
        elif event == "arrives" and request.timeout < math.inf:
            heapq.heappush(events, (now + request.timeout, order := order + 1, "expires", request))
        elif event == "expires" and queue.remove(request):
            outcomes[request] = "expired", now
        elif event == "ends" and finish_call(queue, request, now):
            outcomes[request] = "answered", now
        while called := queue.start_call(now):
            free_at = max(free_at, now) + called.in_flight / PACE
            heapq.heappush(events, (free_at, order := order + 1, "ends", called))
    return outcomes


def poisson(sizes, load, seconds, timeout):
    """Each size brings an equal share of the work."""
    random = Random(0)
    arrivals = [
        Request(size, BUDGET, arrived=random.uniform(0, seconds), timeout=timeout)
        for size in sizes
        for _ in range(round(load * seconds * PACE / size / len(sizes)))
    ]
    return sorted(arrivals, key=lambda each: each.arrived)


@pytest.mark.parametrize("after", [0.01, 1, 3.3])
def test_a_small_request_waits_for_one_piece_of_a_large_one(after):
    large, small = Request(LARGE, BUDGET), Request(SMALL, BUDGET, arrived=after)
    outcomes = simulate(new_queue(), [large, small])
    assert outcomes[small][1] - after < (BUDGET.piece + 2 * SMALL) / PACE
    assert outcomes[large][1] < 1.05 * LARGE / PACE


def test_a_small_request_overtakes_a_queue_of_usual_ones():
    small = Request(SMALL, BUDGET, arrived=0.5)
    outcomes = simulate(new_queue(), [*(Request(USUAL, BUDGET) for _ in range(10)), small])
    assert outcomes[small][1] < 1.1


def test_requests_of_one_size_finish_in_order_and_none_is_slowed_by_the_next():
    requests = [Request(LARGE, BUDGET) for _ in range(3)]
    outcomes = simulate(new_queue(), requests)
    ends = [outcomes[each][1] * PACE / LARGE for each in requests]
    assert ends == pytest.approx([1, 2, 3], abs=0.05)


@pytest.mark.parametrize("sizes", [(SMALL, USUAL), (SMALL, LARGE), (SMALL, USUAL, LARGE)])
@pytest.mark.parametrize("timeout", [20, math.inf])
@pytest.mark.parametrize("load", [2, 10])
def test_under_mixed_overload_no_size_starves_and_no_work_is_wasted(sizes, timeout, load):
    outcomes = simulate(new_queue(), poisson(sizes, load, 120, timeout))
    answered = {each: at for each, (outcome, at) in outcomes.items() if outcome == "answered"}
    work = Counter()
    for each in answered:
        work[each.size] += each.size / PACE / max(answered.values())
    assert work.total() > 0.9
    assert all(work[size] > 0.6 / len(sizes) for size in sizes)
    assert max(at - each.arrived for each, at in answered.items()) < 2 * MAX_QUEUED_SECONDS


def test_a_lane_gets_back_what_its_calls_booked_and_did_not_use():
    """With a cascade, a small request often scores a fraction of what it might have."""
    queue, calls, work = new_queue(seconds=10**6), [], Counter()
    admitted(queue, 100 * LARGE)
    for _ in range(2000):
        while len(queue.requests) < 20:
            assert not queue.admit(Request(100, budget_while_unread(BUDGET, 100), tokenizing=1), 0)
        calls += iter(lambda: queue.start_call(0), None)
        scored = (ended := calls.pop(0)).scored
        finish_call(queue, ended)
        work[ended.size] += ended.scored - scored
    assert work[100] / work.total() == pytest.approx(0.45, abs=0.05)


def test_a_lane_saves_up_no_turns_while_it_is_empty():
    large = Request(10 * LARGE, BUDGET)
    burst = [Request(USUAL, BUDGET, arrived=39) for _ in range(20)]
    outcomes = simulate(new_queue(seconds=99), [large, *burst])
    assert outcomes[large][1] < 39 + 2 * (10 * LARGE / PACE - 39) + 2


def test_the_default_queue_is_bounded_by_the_time_that_it_would_take():
    def room(seconds_for_usual, **capacity):
        queue, now = new_queue(**capacity), 0
        for _ in range(2000):
            assert not queue.admit(Request(USUAL, BUDGET), now)
            finish_call(queue, queue.start_call(now), now := now + seconds_for_usual)
        return [queue.admit(Request(USUAL, BUDGET), now) for _ in range(99)].index(Refusal.FULL)

    assert [room(0.9), room(7), room(0.01)] == [34, 5, 64]
    assert [room(7, seconds=15), room(7, tokens=10 * USUAL), room(0.9, requests=3)] == [3, 10, 3]


def test_a_request_is_refused_if_it_would_wait_or_finish_too_late_but_never_when_alone():
    queue = new_queue()
    assert queue.admit(Request(LARGE, BUDGET), 0, timeout=1e-9) is None
    assert queue.admit(Request(LARGE, BUDGET), 0, timeout=9.5) is Refusal.LATE
    assert queue.admit(Request(USUAL, BUDGET), 0, timeout=1) is None  # No queue is in its way.
    admitted(queue := new_queue(), *[USUAL] * 6)
    assert [queue.admit(Request(USUAL, BUDGET), 0, t) for t in (11, 13)] == [Refusal.LATE, None]
    assert [queue.admit(Request(LARGE, BUDGET), 0, t) for t in (9, 10)] == [Refusal.LATE, None]


def work_for(queue, size, seconds, now, slowdown=1, fixed=32):
    """One request after another. Each call takes as long as `fixed` more tokens would."""
    end = now + seconds
    while now < end:
        assert not queue.admit(Request(size, BUDGET, call_cost=fixed), now)
        finish_call(queue, queue.start_call(now), now := now + slowdown * (size + fixed) / PACE)
    return now


def test_small_calls_on_a_gpu_do_not_pass_for_a_slow_pace():
    speed = Speed.of(Timing(40, 0.5 + 40 / PACE), Timing(PACE, 1.5))
    assert speed == pytest.approx((PACE, 0.5))
    work_for(queue := new_queue(), 20, seconds=100, now=0, fixed=PACE * speed.fixed_seconds)
    assert float(queue.pace) == pytest.approx(PACE, rel=0.01)


def test_calls_that_reach_no_engine_do_not_pass_for_a_quick_pace():
    queue = new_queue()
    for tick in range(3000):
        queue.admit(Request(SMALL, BUDGET, call_cost=1000), tick / 1000)
        queue.give_up(queue.start_call(tick / 1000), (tick + 1) / 1000)
    assert float(queue.pace) == pytest.approx(PACE)


@pytest.mark.parametrize("size", [20, SMALL, USUAL])
def test_requests_of_any_size_show_a_slowdown_and_its_end_within_seconds(size):
    now = work_for(queue := new_queue(), size, seconds=8, now=0, slowdown=10)
    assert float(queue.pace) == pytest.approx(PACE / 10, rel=0.2)
    work_for(queue, size, seconds=5, now=work_for(queue, size, 20, now, slowdown=10))
    assert float(queue.pace) == pytest.approx(PACE, rel=0.2)


def test_a_slowdown_that_ended_while_the_server_was_idle_refuses_no_one():
    def refusals(rest):
        now = work_for(queue := new_queue(), USUAL, seconds=28, now=0, slowdown=10) + rest
        return [queue.admit(Request(SMALL, BUDGET), now, timeout=1) for _ in range(6)]

    assert Refusal.LATE in refusals(rest=0)
    assert refusals(rest=3) == [None] * 6


def test_a_start_that_was_slow_is_not_returned_to():
    now = work_for(queue := new_queue(), SMALL, seconds=10, now=0, slowdown=1 / 3)
    queue.admit(Request(SMALL, BUDGET), now + 1000)
    assert float(queue.pace) == pytest.approx(3 * PACE, rel=0.05)


@given(*[st.floats(1e-4, 100)] * 2, st.integers(1, 50_000))
def test_any_two_timings_give_a_pace_that_repeats_the_larger(small, large, tokens):
    rate, fixed = Speed.of(Timing(30, small), Timing(tokens, large))
    assert fixed + tokens / rate == pytest.approx(large)
    assert 0 <= fixed <= 0.901 * large


def test_a_request_that_fails_frees_its_place_and_its_part_of_the_window():
    failed, later = admitted(queue := new_queue(), USUAL, USUAL)
    queue.give_up(queue.start_call(0), 0)
    queue.give_up(failed, 0)
    assert (queue.requests, queue.start_call(0)) == ([later], later)


def test_text_that_is_slow_to_tokenize_keeps_out_of_the_small_requests_way():
    endless = [Request(300, Budget(512, 512), tokenizing=2700) for _ in range(20)]
    small = Request(SMALL, BUDGET, arrived=0.1)
    assert simulate(new_queue(), [*endless, small])[small][1] < 1


def test_a_call_is_booked_at_all_that_it_may_score_whatever_its_guess():
    budget = budget_while_unread(BUDGET, guess=4000)
    assert budget == BUDGET._replace(whole=6000)
    queue = new_queue()
    for _ in range(9):
        queue.admit(Request(1, budget, tokenizing=1), 0)
    assert [each.in_flight for each in iter(lambda: queue.start_call(0), None)] == [6001]


def test_a_request_leaves_its_lane_only_if_its_guess_was_far_too_low():
    [request] = admitted(new_queue(), USUAL)
    first, lanes = request.lane[1], []
    for size in (SMALL, 3 * USUAL, 30 * USUAL):
        request.size = size
        lanes.append(request.lane[1] - first)
    assert lanes == [0, 0, 1]


def test_one_size_cannot_keep_all_the_places():
    admitted(queue := new_queue(requests=10), *[SMALL] * 5, USUAL)
    assert queue.admit(Request(SMALL, BUDGET), 0) is Refusal.FULL
    assert queue.admit(Request(USUAL, BUDGET), 0) is None


def test_an_abandoned_request_frees_its_place_at_once_and_the_window_when_its_call_ends():
    [gone] = admitted(queue := new_queue(requests=1), USUAL)
    assert queue.start_call(0) is gone
    assert [queue.remove(gone), queue.remove(gone)] == [True, False]
    [later] = admitted(queue, USUAL)
    assert queue.start_call(0) is None
    finish_call(queue, gone)
    assert queue.start_call(0) is later


@given(st.lists(st.integers(0, 60_000), max_size=64), st.sampled_from([1, WINDOW, 10**9]))
def test_every_request_is_finished_in_bounded_calls(sizes, window):
    admitted(queue := new_queue(window, seconds=10**6, requests=10**6), *sizes)
    calls, finished = [], 0
    while queue.requests:
        while called := queue.start_call(0):
            assert called not in calls
            assert sum(each.in_flight for each in calls) < window
            calls.append(called)
        assert 0 < len(calls) <= MAX_CALLS
        finished += finish_call(queue, calls.pop(0))
    assert finished == len(sizes)


def test_calls_leave_the_backend_threads_to_answer_with():
    admitted(queue := new_queue(10**9), *[0] * 40)
    assert len(list(iter(lambda: queue.start_call(0), None))) == MAX_CALLS < 32


def test_the_limits_pass_through_the_environment():
    assert Capacity.in_environment(Capacity(3, None, 5).environment()) == Capacity(3, None, 5)
    assert Capacity.in_environment({"H2CE_MAX_QUEUED_TOKENS": "7"}) == Capacity(tokens=7)
    with pytest.raises(ModelError, match="H2CE_MAX_QUEUED_REQUESTS must be a whole number"):
        Capacity.in_environment({"H2CE_MAX_QUEUED_REQUESTS": "0"})


@given(st.lists(st.integers(0, 131_000), min_size=1, max_size=12))
def test_text_is_read_in_order_and_in_bounded_parts(sizes):
    text, read = EncodedRequest.from_arguments("bar", ["a" * size for size in sizes]), []
    while unread := len(sizes) - len(read):
        part = next_text(text, unread, BUDGET).candidates
        assert 0 < sum(map(len, part)) <= TEXT_BYTES
        read += part
    assert read == text.candidates


def test_only_a_usual_number_of_candidates_goes_whole():
    many = EncodedRequest.from_arguments("bar", ["Sol"] * 300)
    assert budget_for(many, "cpu", PACE, is_alone=True) == Budget(BUDGET.piece, BUDGET.piece)
    assert BUDGET.for_job(USUAL) >= USUAL > 2 * BUDGET.for_job(LARGE)


def test_on_a_gpu_a_large_request_goes_whole_only_while_callers_do_not_meet():
    many, queue = EncodedRequest.from_arguments("bar", ["Sol"] * 1000), new_queue()
    alone, beside_others = (budget_for(many, "cuda", 600_000, each) for each in (True, False))
    assert alone.for_job(90_000) >= 90_000 > 10 * beside_others.for_job(90_000)
    [first] = admitted(queue, LARGE)
    assert queue.is_alone(first, 0)
    [second] = admitted(queue, SMALL)
    assert not queue.is_alone(first, 60)
    queue.remove(second)
    assert [queue.is_alone(first, now) for now in (1, 60)] == [False, True]


@pytest.mark.parametrize(("window", "calls"), [(WINDOW, 1), (65_536, 2)])
def test_two_large_requests_overlap_where_the_window_holds_both_pieces(window, calls):
    requests = admitted(queue := new_queue(window), *[LARGE] * 4)
    assert list(iter(lambda: queue.start_call(0), None)) == requests[:calls]
    finish_call(queue, requests[0])
    assert queue.start_call(0) is requests[0]


@pytest.mark.parametrize(("usual", "patience"), [(0.01, LEAST_PATIENCE_SECONDS), (100, 600)])
def test_the_watchdog_sees_a_hang_but_not_a_pause(usual, patience):
    now = 0
    watchdog = Watchdog(lambda: now)
    with watchdog.watching(usual):
        now = resumed = 10_000
        while not watchdog.sees_a_hang():
            now += TICK_SECONDS
            assert now < resumed + 2 * patience
        assert now - resumed == pytest.approx(patience, abs=1)
    assert not watchdog.sees_a_hang()


def test_models_share_the_engines_equally_however_many_lanes_each_fills():
    of_one, of_other = (
        poisson((SMALL, USUAL, LARGE), 10, 120, math.inf),
        poisson([USUAL], 2, 120, math.inf),
    )
    for each in of_other:
        each.model = "other"
    outcomes = simulate(new_queue(), sorted(of_one + of_other, key=lambda each: each.arrived))
    work = Counter()
    for each, (outcome, at) in outcomes.items():
        work[each.model] += each.size * (outcome == "answered" and at < 120)
    assert work["other"] / work.total() == pytest.approx(0.5, abs=0.06)


def test_one_model_cannot_fill_the_queue_for_another():
    admitted(queue := new_queue(requests=4), *[SMALL] * 4)
    assert queue.admit(Request(SMALL, BUDGET), 0) is Refusal.FULL
    assert queue.admit(Request(SMALL, BUDGET, model="other"), 0) is None
