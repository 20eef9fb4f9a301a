import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce.client.retries import Rotation


@given(st.integers(1, 4), st.integers(0, 8))
def test_attempts_are_bounded_and_pause_only_between_rounds(servers, retries):
    attempts = list(Rotation(servers, retries, None).attempts())
    rounds = [attempts[start : start + servers] for start in range(0, len(attempts), servers)]
    assert len(rounds) == retries + 1
    for number, (first, *rest) in enumerate(rounds):
        assert sorted(each.server for each in (first, *rest)) == list(range(servers))
        assert 0.05 <= first.pause <= 2 if number else first.pause == 0
        assert not any(each.pause for each in rest)


def test_pauses_have_jitter():
    assert len({list(Rotation(1, 1, None).attempts())[1].pause for _ in range(5)}) == 5


def test_each_attempt_gets_what_is_left_of_the_timeout(monkeypatch):
    now = 100
    monkeypatch.setattr("time.monotonic", lambda: now)
    ends = []
    for attempt in Rotation(1, 99, timeout=3).attempts():
        ends.append(now + attempt.pause + attempt.timeout)
        now += attempt.pause + 0.25
    assert 3 < len(ends) < 9
    assert ends == pytest.approx([103] * len(ends))


def test_servers_take_turns_and_one_that_failed_waits():
    rotation = Rotation(2, 0, None)
    assert {next(rotation.attempts()).server for _ in range(2)} == {0, 1}
    rotation.shun(0, seconds=60)
    assert [[each.server for each in rotation.attempts()] for _ in range(2)] == [[1, 0]] * 2
