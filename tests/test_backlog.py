import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce.client.retries import Rotation
from h2ce.serve.backlog import LAPSE_SECONDS, Backlog, Capacity, Phase, Refusal

NEVER = math.inf
SMALL = Capacity(tokens=1000, requests=4)


def queued(backlog, tokens, timeout=NEVER):
    ticket = backlog.admit(timeout)
    backlog.advance(ticket, Phase.POINTWISE, tokens, timeout)
    backlog.hand_over(ticket, Phase.POINTWISE, tokens)
    return ticket


@given(st.lists(st.tuples(st.floats(0, 3), st.integers(0, 5000), st.booleans(), st.booleans())))
def test_it_stays_bounded_and_always_empties(events):
    """Requests come, and some finish. The rest are dropped, as Triton drops them: unannounced."""
    backlog = Backlog()
    for pause, tokens, finishes, is_working in events:
        if is_working:
            backlog.start_work(Phase.POINTWISE)
        backlog.tick(backlog.now + pause)
        if is_working:
            backlog.end_work(Phase.POINTWISE)
        assert backlog.tickets or backlog.refusal(SMALL, 1e-9) is None
        if backlog.refusal(SMALL, NEVER) is None:
            ticket = queued(backlog, tokens)
            assert backlog.tokens < SMALL.tokens + tokens
            if finishes:
                backlog.release(ticket)
        assert len(backlog.tickets) <= SMALL.requests
    backlog.tick(backlog.now + LAPSE_SECONDS)
    assert not backlog.tickets


def test_a_ticket_lives_while_its_stage_works_but_not_past_its_deadline():
    backlog = Backlog()
    patient, _ = queued(backlog, 600, timeout=500), queued(backlog, 600, timeout=50)
    backlog.start_work(Phase.POINTWISE)
    backlog.tick(49)
    assert [backlog.deadline_for(timeout) for timeout in (50, 500, 7)] == [50, 500, 49 + 7]
    assert backlog.refusal(SMALL, NEVER) is Refusal.FULL
    backlog.tick(51)
    assert list(backlog.tickets) == [patient]


def test_a_dropped_ticket_lapses_on_a_server_that_is_never_idle():
    backlog = Backlog()
    backlog.start_work(Phase.POINTWISE)
    queued(backlog, 900)
    backlog.tick(LAPSE_SECONDS + 1)
    backlog.advance(later := queued(backlog, 10), Phase.PAIRWISE, 5, NEVER)
    assert list(backlog.tickets) == [later]


def test_a_request_that_would_expire_in_the_queue_is_refused():
    backlog = Backlog()
    ticket = queued(backlog, 100)
    backlog.tick(1)
    backlog.release(ticket)  # So the pace is 100 tokens a second.
    backlog.tick(1000)
    queued(backlog, 300)
    assert [backlog.refusal(SMALL, timeout) for timeout in (5, 7)] == [Refusal.LATE, None]


@given(st.integers(1, 4), st.integers(0, 8))
def test_attempts_are_bounded_and_pause_only_between_rounds(servers, retries):
    attempts = list(Rotation(servers, retries, None).attempts())
    rounds = [attempts[start : start + servers] for start in range(0, len(attempts), servers)]
    assert len(rounds) == retries + 1
    for number, (first, *rest) in enumerate(rounds):
        assert sorted(each.server for each in (first, *rest)) == list(range(servers))
        assert 0.05 <= first.pause <= 2 if number else first.pause == 0
        assert not any(each.pause for each in rest)


def test_pauses_have_jitter_and_never_outlast_the_timeout():
    assert len({list(Rotation(1, 1, None).attempts())[1].pause for _ in range(5)}) == 5
    [only] = Rotation(1, 9, 0.04).attempts()
    assert only.timeout == pytest.approx(0.04, abs=0.04)


def test_servers_take_turns_and_one_that_failed_waits():
    rotation = Rotation(2, 0, None)
    assert {next(rotation.attempts()).server for _ in range(2)} == {0, 1}
    rotation.shun(0, seconds=60)
    assert [[each.server for each in rotation.attempts()] for _ in range(2)] == [[1, 0]] * 2


def test_a_ticket_that_lapsed_too_soon_is_renewed():
    backlog = Backlog()
    ticket = queued(backlog, 10, timeout=300)
    backlog.tick(2 * LAPSE_SECONDS)
    assert backlog.advance(ticket, Phase.PAIRWISE, 5, timeout=300) >= 300
    assert backlog.tokens == 5
