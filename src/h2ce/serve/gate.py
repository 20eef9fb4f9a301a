"""Where a request waits for its stage on a CPU.

Triton notices that a caller has gone only as it hands a request from one step to the next. What
lies in an engine's own queue is scored regardless, and on a CPU that could be a minute's work. So
the step before holds its answers back, and lets them through as the engine gets to them.
"""

import os
import threading
import time
import traceback
from collections import deque
from typing import Any, NamedTuple

import triton_python_backend_utils as backend

from h2ce.pipeline.layout import Stage
from h2ce.serve import metrics
from h2ce.serve.backlog import Phase
from h2ce.serve.ledger import Ledger
from h2ce.serve.metrics import Counter
from h2ce.serve.responses import EXPIRED, failure, timeout_of

_POLL_SECONDS = 0.02


class _Held(NamedTuple):
    ticket: int
    tokens: int
    since: float
    deadline: float
    sender: Any
    response: Any


class Gate:
    def __init__(self, ledger: Ledger, stage: Stage, holds: bool) -> None:
        self._ledger, self._stage, self._phase, self._holds = ledger, stage, Phase(stage), holds
        self._held: deque[_Held] = deque()
        self._arrivals = threading.Semaphore(0)
        self._tokens = Counter(metrics.TOKENS, "stage", [stage])
        self._waited = Counter(metrics.WAITED, "stage", [stage])
        self._abandoned = Counter(metrics.ABANDONED, "stage", [stage])
        threading.Thread(target=self._let_through, daemon=True).start()

    def enter(self, request: Any, response: Any, ticket: int, tokens: int, tokens_left: int) -> Any:
        """Return the response if it may go on at once. Otherwise it is sent later."""
        self._tokens.add(tokens, self._stage)
        with self._ledger.backlog() as backlog:
            deadline = backlog.advance(ticket, self._phase, tokens_left, timeout_of(request))
            if not self._holds or (not self._held and backlog.has_room(self._phase)):
                backlog.hand_over(ticket, self._phase, tokens)
                return response
        sender = request.get_response_sender()
        self._held.append(_Held(ticket, tokens, time.monotonic(), deadline, sender, response))
        self._arrivals.release()
        return None

    def _let_through(self) -> None:
        try:
            while self._arrivals.acquire():
                self._send(self._held[0])
                self._held.popleft()
        except Exception:
            # Every later request would hang. A step that is dead is at least noticed.
            traceback.print_exc()
            os._exit(1)

    def _send(self, held: _Held) -> None:
        is_wanted = self._wait_for_turn(held)
        self._waited.add(time.monotonic() - held.since, self._stage)
        self._abandoned.add(not is_wanted, self._stage)
        response = held.response if is_wanted else failure(EXPIRED)
        held.sender.send(response, flags=backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _wait_for_turn(self, held: _Held) -> bool:
        while True:
            with self._ledger.backlog() as backlog:
                if backlog.now >= held.deadline:
                    return False
                if backlog.has_room(self._phase):
                    backlog.hand_over(held.ticket, self._phase, held.tokens)
                    return True
            time.sleep(_POLL_SECONDS)
