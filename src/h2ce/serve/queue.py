"""Whom the server admits, and whose turn it is. It has no clock, no thread and no Triton.

Requests wait in lanes by size, each four times the last. The lanes that hold any share the engines
equally, by start-time fair queueing, and within a lane the first to come is served first. So no
size of request can keep another out, or waiting for more than its turn.

Several models share the engines equally first, and each one's lanes then share its part.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from h2ce.api.errors import ModelError
from h2ce.api.limits import MAX_QUEUED_REQUESTS, MAX_QUEUED_SECONDS
from h2ce.pipeline.flow import Budget
from h2ce.serve.pace import Pace

MAX_CALLS = 24
"""Each takes one of the Python backend's 32 threads, which must also send the answers."""
_CALL_TOKENS = 32  # What a call costs when it scores nothing.
_FIRST_LANE_TOKENS = 1024
_SHARE_OF_TIMEOUT_TO_WAIT, _SHARE_OF_TIMEOUT_TO_FINISH = 0.5, 0.9
_QUIET_SECONDS = 10
_UNMEASURED_PACE = 100  # That of a large model on two cores.


Lane = tuple[str, int]
"""A model, and a class of size."""


class Refusal(StrEnum):
    FULL = "full"
    LATE = "late"
    STOPPING = "stopping"


@dataclass(frozen=True)
class Capacity:
    """Each is a bound on what is ahead of a request, so any request fits an idle server.

    The counts are for each model, so that one cannot fill the queue for another.
    """

    requests: int = MAX_QUEUED_REQUESTS
    tokens: int | None = None
    seconds: int | None = None
    """With neither this nor `tokens`, it is MAX_QUEUED_SECONDS."""

    @classmethod
    def in_environment(cls, environment: Mapping[str, str]) -> Self:
        given = {key: environment[name] for key, name in _VARIABLES.items() if name in environment}
        for key, value in given.items():
            if not (value.isdecimal() and int(value)):
                raise ModelError(f"{_VARIABLES[key]} must be a whole number above 0")
        return cls(**{key: int(value) for key, value in given.items()})

    def environment(self) -> dict[str, str]:
        return {_VARIABLES[key]: str(value) for key, value in vars(self).items() if value}


_VARIABLES = {key: f"H2CE_MAX_QUEUED_{key.upper()}" for key in vars(Capacity())}


@dataclass(eq=False)
class Entry:
    """A request, with all that it costs, in tokens of the slowest model's stage 1."""

    size: int
    """A guess, until it is tokenized."""
    budget: Budget
    tokenizing: int = 0
    """What its next call spends on that. It is 0 once all its text is read."""
    scored: int = 0
    in_flight: int = 0
    """The most that its call can cost, while it has one."""
    first_lane: int = 0
    optional_work: int = 0
    """The part of its size that it would go without, to be answered in time."""
    model: str = ""
    call_cost: float = _CALL_TOKENS
    """The fixed time of each of its calls, as so many tokens."""
    stride: float = 1
    """What a token of its call is charged to its lane: more, the smaller the lane's share."""

    @property
    def work(self) -> int:
        return self.size - self.scored + _CALL_TOKENS

    @property
    def calls_left(self) -> int:
        return math.ceil(self.work / (self.budget.for_job(self.size) + _CALL_TOKENS)) or 1

    @property
    def next_call(self) -> int:
        if self.tokenizing:
            return self.tokenizing + int(self.budget.whole)
        return int(min(self.work, self.budget.for_job(self.size) + _CALL_TOKENS))

    @property
    def lane(self) -> Lane:
        """The one that admitted it, whose waits count on it, unless the guess was far too low."""
        return self.model, max(self.first_lane, _lane_of(self.size) - 1)


def _lane_of(tokens: int) -> int:
    return ((tokens // _FIRST_LANE_TOKENS).bit_length() + 1) // 2


def _shares(lanes: Collection[Lane]) -> dict[Lane, float]:
    of_model = Counter(model for model, _ in lanes)
    return {lane: 1 / (len(of_model) * of_model[lane[0]]) for lane in lanes}


def _work(requests: Collection[Entry]) -> int:
    return sum(each.work for each in requests)


class Queue[Request: Entry]:
    def __init__(self, capacity: Capacity, window: int) -> None:
        """A call starts while fewer than `window` tokens are in flight, and so past recall."""
        self._capacity, self.window = capacity, window
        self.requests: list[Request] = []
        self._calls: set[Request] = set()
        self._served: defaultdict[Lane, float] = defaultdict(float)
        self._backlogged: set[Lane] = set()
        self._virtual_time, self._crowded_at = 0.0, -math.inf
        self.pace, self._timed_until = Pace(_UNMEASURED_PACE, window), 0.0

    def admit(self, request: Request, now: float, timeout: float = math.inf) -> Refusal | None:
        self._note_rest(now)
        request.first_lane = _lane_of(request.size + request.tokenizing)
        if (refusal := self._refusal(request, timeout)) is None:
            self._crowded_at = now if self.requests else self._crowded_at
            self.requests.append(request)
        return refusal

    def is_alone(self, request: Request, now: float) -> bool:
        """No other request is here, and none has lately arrived to find one."""
        is_quiet = now - self._crowded_at > _QUIET_SECONDS
        return is_quiet and all(each is request for each in self.requests)

    def start_call(self, now: float) -> Request | None:
        """The request whose turn it is, unless that turn must wait for a call to end."""
        lanes: dict[Lane, list[Request]] = {}
        for request in self.requests:
            if request.in_flight < request.work:  # One in its last call holds no other back.
                lanes.setdefault(request.lane, []).append(request)
        self._catch_up(set(lanes))
        room = self.window - sum(request.in_flight for request in self._calls)
        if not lanes or room <= 0 or len(self._calls) >= MAX_CALLS:
            return None
        start, lane = min((self._served[lane], lane) for lane in lanes)
        first, *behind = lanes[lane]
        # The next in line keeps the engines busy between the first one's pieces, if both fit.
        request = behind[0] if first.in_flight and behind else first
        if request.in_flight or (first.in_flight and request.next_call > room):
            return None
        request.in_flight = request.next_call
        request.stride = 1 / (_shares(lanes)[lane] * len(lanes))
        self._virtual_time, self._served[lane] = start, start + request.in_flight * request.stride
        self._note_rest(now)
        self._calls.add(request)
        return request

    def end_call(self, request: Request, scored: int, now: float) -> None:
        """With all that the request has had scored. It stays until it is removed."""
        self._calls.remove(request)
        cost = scored - request.scored + _CALL_TOKENS
        self._served[request.lane] += (
            cost + request.tokenizing - request.in_flight
        ) * request.stride
        # A call that reached no engine says nothing of their pace, and is far quicker.
        if has_scored := scored > request.scored:
            tokens = scored - request.scored + request.call_cost
            self.pace.record_work(tokens, now - self._timed_until)
        if has_scored or not self._calls:
            self._timed_until = now
        request.scored, request.in_flight = scored, 0

    def give_up(self, request: Request, now: float) -> None:
        """Remove a request that failed, and end its call if that is still open."""
        if request in self._calls:
            self.end_call(request, request.scored, now)
        self.remove(request)

    def remove(self, request: Request) -> bool:
        """Return whether it was here. Its call, if it has one, fills the window until it ends."""
        if is_here := request in self.requests:
            self.requests.remove(request)
        return is_here

    def seconds_for_call(self, tokens: int) -> float:
        """At the recent pace, beside a full window."""
        return (tokens + self.window) / float(self.pace)

    def _note_rest(self, now: float) -> None:
        if not self._calls:
            self.pace.record_rest(now - self._timed_until)
            self._timed_until = now

    def _catch_up(self, backlogged: set[Lane]) -> None:
        """A lane earns nothing while no request waits in it, and then starts behind none.

        One that kept waiting may lag: that is what its calls booked and did not use.
        """
        lagging = [self._served[lane] for lane in backlogged & self._backlogged]
        now = min([self._virtual_time, *lagging])
        for lane in backlogged - self._backlogged:
            self._served[lane] = max(self._served[lane], now)
        self._backlogged = backlogged

    def _refusal(self, request: Request, timeout: float) -> Refusal | None:
        lanes: dict[Lane, list[Request]] = {request.lane: []}
        for each in self.requests:
            lanes.setdefault(each.lane, []).append(each)
        shares, own, capacity = _shares(lanes), lanes.pop(request.lane), self._capacity
        others = list(lanes.values())
        of_model = [held for (model, _), held in lanes.items() if model == request.model]

        def is_full(measure: Callable[[list[Request]], int], limit: int | None) -> bool:
            """In all, or for the lane's equal share."""
            held = measure(own) + sum(map(measure, of_model))
            return max(held, measure(own) * (len(of_model) + 1)) >= (limit or math.inf)

        def seconds_for(one: Request, optional_work: int = 0) -> float:
            tokens = one.size - one.scored - optional_work + one.calls_left * one.call_cost
            return tokens / float(self.pace)

        def beside_others(seconds: float) -> float:
            """Until the lane has been served for so long. A lane with a queue will stay busy."""
            return seconds + sum(
                min(
                    seconds * shares[lane] / shares[request.lane],
                    math.inf if rest else seconds_for(first),
                )
                for lane, (first, *rest) in lanes.items()
            )

        ahead = sum(map(seconds_for, own))
        wait = beside_others(ahead)
        finish = beside_others(ahead + seconds_for(request, request.optional_work))
        longest = capacity.seconds or (math.inf if capacity.tokens else MAX_QUEUED_SECONDS)
        if wait > longest or is_full(len, capacity.requests) or is_full(_work, capacity.tokens):
            return Refusal.FULL
        # Otherwise, under lasting overload, the engines would work on requests that then expire.
        is_contended = own or any(len(lane) > 1 for lane in others)
        is_late = wait > _SHARE_OF_TIMEOUT_TO_WAIT * timeout or (
            is_contended and finish > _SHARE_OF_TIMEOUT_TO_FINISH * timeout
        )
        return Refusal.LATE if is_late else None
