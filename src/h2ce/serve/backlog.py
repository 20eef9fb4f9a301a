"""The requests that the server has admitted and not yet answered, and whether it can take more.

Triton drops a request whose caller has gone, and tells no step. So a ticket must also lapse by
itself: at its deadline, when its phase has stood idle, or when a much later one has overtaken it.
"""

import math
from enum import StrEnum

import msgspec

from h2ce.api.limits import MAX_QUEUED_REQUESTS, MAX_QUEUED_TOKENS
from h2ce.pipeline.pack import USUAL_TOKENS

LAPSE_SECONDS = 2.0
"""Far longer than Triton takes to hand a request from one step to the next."""
_PICK_UP_SECONDS = 0.05
"""An idle engine has by then begun on what it was handed, unless Triton dropped that."""
_PACE_MEMORY_SECONDS = 30.0
_SHARE_OF_TIMEOUT_TO_WAIT = 0.5


class Phase(StrEnum):
    TOKENIZE = "tokenize"
    POINTWISE = "pointwise"
    PAIRWISE = "pairwise"


class Refusal(StrEnum):
    FULL = "full"
    LATE = "late"
    STOPPING = "stopping"


class Capacity(msgspec.Struct, frozen=True):
    """Requests are admitted while the backlog is under both, so any fits an idle server."""

    tokens: int = MAX_QUEUED_TOKENS
    requests: int = MAX_QUEUED_REQUESTS


class Ticket(msgspec.Struct, array_like=True):
    phase: Phase
    entered: float
    deadline: float
    timeout: float
    """As the request states it. An engine sees no ticket number, and looks for this instead."""
    tokens: int = 0
    """Still to be scored."""
    is_held: bool = False
    """At a gate, where it cannot be dropped unseen."""


class Activity(msgspec.Struct, array_like=True):
    workers: int = 0
    """At work now."""
    last_active: float = 0.0
    last_handed: float = 0.0
    handed_tokens: int = 0
    """In the engine's own queue."""


class Backlog(msgspec.Struct):
    """Times are seconds on the monotonic clock, which all of a machine's processes share."""

    now: float = 0.0
    closed: bool = False
    issued: int = 0
    tickets: dict[int, Ticket] = {}
    phases: dict[Phase, Activity] = msgspec.field(
        default_factory=lambda: {phase: Activity() for phase in Phase}
    )
    scored_tokens: float = 0.0
    busy_seconds: float = 0.0
    """These two fade together while the server is busy. Their ratio is its recent pace."""

    def tick(self, now: float) -> None:
        if self.tickets:
            last_lapse = max(map(self._lapses_at, self.tickets.values()))
            busy = max(0.0, min(now, last_lapse) - self.now)
            kept = math.exp(-busy / _PACE_MEMORY_SECONDS)
            self.scored_tokens *= kept
            self.busy_seconds = self.busy_seconds * kept + (1 - kept) * _PACE_MEMORY_SECONDS
        self.now = now
        self.tickets = {n: each for n, each in self.tickets.items() if now < self._lapses_at(each)}

    @property
    def tokens(self) -> int:
        return sum(ticket.tokens for ticket in self.tickets.values())

    def refusal(self, capacity: Capacity, timeout: float) -> Refusal | None:
        if self.closed:
            return Refusal.STOPPING
        if self.tokens >= capacity.tokens or len(self.tickets) >= capacity.requests:
            return Refusal.FULL
        # Otherwise, under lasting overload, every request would expire in the queue.
        wait = self.tokens * self.busy_seconds / self.scored_tokens if self.scored_tokens else 0
        return Refusal.LATE if wait > _SHARE_OF_TIMEOUT_TO_WAIT * timeout else None

    def admit(self, timeout: float) -> int:
        self.issued += 1
        self.tickets[self.issued] = Ticket(Phase.TOKENIZE, self.now, self.now + timeout, timeout)
        return self.issued

    def advance(self, number: int, phase: Phase, tokens_left: int, timeout: float) -> float:
        """To the phase's gate, and return its deadline. A ticket that has lapsed is renewed."""
        ticket = self.release(number, tokens_left)
        deadline = ticket.deadline if ticket else self.now + timeout
        self.tickets[number] = Ticket(phase, self.now, deadline, timeout, tokens_left, is_held=True)
        return deadline

    def deadline_for(self, timeout: float) -> float:
        """Of a request with that timeout. In doubt it is late, so that none is given up early."""
        alike = (ticket.deadline for ticket in self.tickets.values() if ticket.timeout == timeout)
        return max(alike, default=self.now + timeout)

    def has_room(self, phase: Phase) -> bool:
        """For about one request, so that the engine never waits and little is past recall."""
        own = self.phases[phase]
        if not own.workers and self.now > max(own.last_active, own.last_handed) + _PICK_UP_SECONDS:
            own.handed_tokens = 0
        return own.handed_tokens < USUAL_TOKENS

    def hand_over(self, number: int, phase: Phase, tokens: int) -> None:
        self.phases[phase].handed_tokens += tokens
        self.phases[phase].last_handed = self.now
        if ticket := self.tickets.get(number):
            ticket.is_held, ticket.entered = False, self.now

    def release(self, number: int, tokens_left: int = 0) -> Ticket | None:
        if (done := self.tickets.pop(number, None)) is None:
            return None
        self.scored_tokens += max(0, done.tokens - tokens_left)
        self.phases[done.phase].last_active = self.now
        for other, each in list(self.tickets.items()):
            is_overtaken = each.phase is done.phase and each.entered < done.entered - LAPSE_SECONDS
            if is_overtaken and not each.is_held:
                del self.tickets[other]
        return done

    def start_work(self, phase: Phase, tokens: int = 0) -> None:
        own = self.phases[phase]
        own.workers, own.handed_tokens = own.workers + 1, max(0, own.handed_tokens - tokens)

    def end_work(self, phase: Phase) -> None:
        own = self.phases[phase]
        own.workers, own.last_active = max(0, own.workers - 1), self.now

    def _lapses_at(self, ticket: Ticket) -> float:
        own = self.phases[ticket.phase]
        if ticket.is_held or own.workers:
            return ticket.deadline
        return min(ticket.deadline, max(ticket.entered, own.last_active) + LAPSE_SECONDS)
