"""`rerank`: the one owner of each request, from its arrival to its answer.

`execute` only admits. A pool of threads calls the ensemble, a bounded piece of a request at a time,
and one more thread watches deadlines, callers and calls. The lock guards the queue, and is never
held while Triton is asked anything. Whoever takes a request out of the queue answers it.

The front never parses a caller's candidates, and whatever one request raises fails it alone.
"""

import gc
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from h2ce.api.contract import EXPIRED, OVERLOADED, STOPPING, Tensors, chosen_model
from h2ce.api.errors import H2ceError, InvalidRequestError, UnavailableError
from h2ce.api.result import model_id_tensor
from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.copeland import Ranked
from h2ce.pipeline.deadline import Deadline
from h2ce.pipeline.flow import Budget, Job
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.serve import backend
from h2ce.serve.ensemble import Ensembles
from h2ce.serve.lineup import Served
from h2ce.serve.log import without_message
from h2ce.serve.messages import DEVICE, DRAIN, SUPERVISOR, Status
from h2ce.serve.metrics import Families, server_metrics
from h2ce.serve.pace import RecentRatio
from h2ce.serve.pieces import (
    WINDOW,
    budget_for,
    budget_while_unread,
    guess_tokens,
    next_text,
    tokenizing_cost,
)
from h2ce.serve.queue import MAX_CALLS, Capacity, Entry, Queue, Refusal
from h2ce.serve.tensors import CANDIDATES, TEXT, Record, encode
from h2ce.serve.watchdog import TICK_SECONDS

_REFUSALS = {
    Refusal.FULL: f"{OVERLOADED}: the queue is full; try again shortly, or on another server",
    Refusal.LATE: f"{OVERLOADED}: the queue is too long for this request's timeout",
    Refusal.STOPPING: STOPPING,
}
_GUESSES_REMEMBERED, _WORST_GUESS = 16, 4


@dataclass(eq=False, kw_only=True)
class _Request(Entry):
    caller: backend.Caller
    served: Served
    cost: float
    """Of one of its model's tokens, in the queue's."""
    text: EncodedRequest
    job: Job
    guess: int
    inputs: dict[str, Record] = field(default_factory=dict)
    """Of its next call: the candidates that have been read, and the text that it will read."""
    waiting_since: float = 0.0
    waited: float = 0.0


class Front(backend.Model):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self._models = {each.name: each for each in self.lineup}
        manifests = {each.name: each.repository.manifest for each in self.lineup}
        self._device = os.environ.get(DEVICE, manifests[self.lineup[0].name].target.device)
        capacity = Capacity.in_environment(os.environ)
        self._queue = Queue[_Request](capacity, WINDOW.tokens(self._device))
        self._tokens_for_a_guess = {
            name: RecentRatio(_GUESSES_REMEMBERED, amount=1, per=1) for name in manifests
        }
        self._ensembles = Ensembles(self.lineup, self._device, self._queue, self._break_down)
        self._clock = self._ensembles.watchdog.awake_seconds
        self._families = Families()
        self._metrics, self._pace = server_metrics(self._families, list(manifests))
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(MAX_CALLS)
        self._is_stopping, self._is_finalized, self._is_urgent = False, False, threading.Event()
        self._fault: str | None = None
        self._watcher = self._start(self._watch)
        self._start(partial(self._ensembles.keep_checking, on_passed=self._dispatch))
        self._start(self._report)

    def is_ready(self) -> bool:
        """Newer Tritons ask. In the embedded one, every engine is checked before a port opens."""
        self._ensembles.is_loaded.set()
        return self._ensembles.is_checked and not (self._is_stopping or self._fault)

    def execute(self, requests: list[Any]) -> None:
        with self.heartbeat.during_call():
            self._ensembles.is_loaded.set()
            for incoming in requests:
                caller = backend.Caller(incoming)
                try:
                    self._admit(caller, backend.inputs_of(incoming))
                except Exception as error:
                    self._fail(self.lineup[0].name, caller, error)

    def finalize(self) -> None:
        """Any thread or object that still used Triton's memory afterwards would crash us."""
        self._is_finalized = True
        self._watcher.join()
        for request in list(self._queue.requests):
            self._abandon(request)
        self._pool.shutdown()
        self._ensembles.stop_checking()
        del self._families, self._metrics, self._pace
        gc.collect()  # Tracebacks hold failed calls, in cycles.

    def _admit(self, caller: backend.Caller, inputs: Tensors) -> None:
        text = EncodedRequest.from_tensors(inputs)
        name = chosen_model(text.model, list(self._models))
        served, (cost, call_cost) = self._models[name], self._ensembles.costs[name]
        layout = served.repository.manifest.layout
        plan, deadline = text.plan(layout.cascade), Deadline.after(caller.timeout)
        job = Job(layout, plan, len(text.candidates), deadline=deadline)
        guess = 1 + layout.work(tokens := guess_tokens(layout, text, plan))
        size = round(cost * guess * float(self._tokens_for_a_guess[name]))
        request = _Request(
            size,
            job.budget,
            model=name,
            served=served,
            cost=cost,
            call_cost=call_cost,
            caller=caller,
            text=text._replace(model=None),
            job=job,
            guess=guess,
        )
        request.optional_work = (
            size * tokens.get(Stage.PAIRWISE, 0) // guess if plan.may_degrade else 0
        )
        self._prepare(request, job)
        with self._lock:
            if self._is_stopping or self._fault:
                refusal: Refusal | None = Refusal.STOPPING
            else:
                refusal = self._queue.admit(request, self._clock(), caller.timeout)
        self._dispatch()
        if refusal:
            self._metrics[name].refused[refusal].add()
            caller.answer(UnavailableError(_REFUSALS[refusal]))
        elif caller.timeout < TICK_SECONDS:
            self._is_urgent.set()

    def _dispatch(self) -> None:
        with self._lock:
            while self._ensembles.is_checked and (request := self._queue.start_call(self._clock())):
                self._pool.submit(self._take_turn, request)

    def _take_turn(self, request: _Request) -> None:
        try:
            self._advance(request)
        except Exception as error:
            with self._lock:
                self._queue.give_up(request, self._clock())
            self._dispatch()
            self._fail(request.model, request.caller, error)

    def _advance(self, request: _Request) -> None:
        """Make one call of the ensemble."""
        before = request.job
        request.waited += (waited := time.monotonic() - request.waiting_since)
        job, candidates = self._ensembles.advance(
            request.served, before, request.inputs, request.in_flight, request.caller.id
        )
        request.inputs = {CANDIDATES: candidates}
        with self._lock:
            self._queue.end_call(request, round(request.cost * job.work_done), self._clock())
            if job.is_read and not before.is_read:
                # Each request counts alike, and little, so that an odd one misleads no one.
                self._tokens_for_a_guess[request.model].add(
                    min(job.expected_size / request.guess, _WORST_GUESS), per=1
                )
            self._prepare(request, job)
            is_over = job.ranked and self._queue.remove(request)
        self._dispatch()
        if is_over and job.ranked:
            self._answer(request, job.ranked)
        metrics = self._metrics[request.model]
        metrics.waited[before.stage].add(waited)
        for stage, tokens in job.scored.items():
            metrics.tokens[stage].add(tokens - before.scored.get(stage, 0))

    def _prepare(self, request: _Request, job: Job) -> None:
        """Set out the request's next call."""
        request.job, request.waiting_since = job, time.monotonic()
        pace = float(self._queue.pace) / request.cost
        is_alone = self._queue.is_alone(request, self._clock())
        budget = budget_for(request.text, self._device, pace, is_alone)
        if job.is_read:
            request.size, request.tokenizing = round(request.cost * job.size), 0
        else:
            text = next_text(request.text, job.unread, budget)
            request.inputs[TEXT], request.tokenizing = encode(text), tokenizing_cost(text)
            budget = budget_while_unread(budget, request.guess)
        job.budget = budget
        request.budget = Budget(request.cost * budget.whole, request.cost * budget.piece)

    def _answer(self, request: _Request, ranked: Ranked) -> None:
        request.caller.answer({**as_tensors(ranked), **model_id_tensor(request.served.id)})
        metrics = self._metrics[request.model]
        metrics.candidates.add(len(ranked.order))
        metrics.truncated.add(int(ranked.truncated.sum()))
        metrics.without_position.add(request.job.lacks_position)
        metrics.degraded.add(ranked.degraded.item())
        metrics.latency.add(time.monotonic() - request.caller.arrived)
        metrics.queued.add(request.waited)

    def _fail(self, model: str, caller: backend.Caller, error: Exception) -> None:
        if not isinstance(error, H2ceError):
            backend.log_error(without_message(error), caller.id)
            error = H2ceError("the front failed on this request; the server's log says why")
        if not caller.answer(error):
            return
        if isinstance(error, InvalidRequestError):
            self._metrics[model].refused["invalid"].add()
        else:
            self._metrics[model].failed.add()
            backend.log_error(str(error), caller.id)

    def _watch(self) -> None:
        """Give up each request whose timeout has passed, or whose caller has gone."""
        while not self._is_finalized:
            self._is_urgent.clear()
            requests, now = list(self._queue.requests), time.monotonic()
            for name, metrics in self._metrics.items():
                metrics.depth.add(sum(each.model == name for each in requests))
            self._pace.add(float(self._queue.pace))
            self._families.publish()
            for request in requests:
                if request.caller.deadline <= now or request.caller.has_left():
                    self._abandon(request)
            if self._ensembles.watchdog.sees_a_hang():
                self._break_down("one of its steps hangs")
            due = min((each.caller.deadline for each in self._queue.requests), default=math.inf)
            self._is_urgent.wait(min(TICK_SECONDS, due - time.monotonic()))

    def _abandon(self, request: _Request) -> None:
        with self._lock:
            was_held, stage = self._queue.remove(request), request.job.stage
        self._dispatch()
        if was_held:
            self._metrics[request.model].abandoned[stage].add()
            request.caller.answer(UnavailableError(EXPIRED))

    def _report(self) -> None:
        """To `h2ce serve`, if that is what started Triton."""
        if SUPERVISOR not in os.environ:
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link, suppress(OSError):
            link.connect(os.environ[SUPERVISOR])
            while order := link.recv(16):
                self._ensembles.is_loaded.set()
                with self._lock:
                    self._is_stopping |= order == DRAIN
                    held = len(self._queue.requests)
                status = Status(self._ensembles.is_checked, self._is_stopping, self._fault, held)
                link.send(msgspec.json.encode(status))

    def _start(self, duty: Callable[[], None]) -> threading.Thread:
        (thread := threading.Thread(target=self._guarded, args=[duty], daemon=True)).start()
        return thread

    def _guarded(self, duty: Callable[[], None]) -> None:
        """The server is not whole without any one of these threads."""
        try:
            duty()
        except Exception as error:
            backend.log_error(without_message(error))
            self._break_down(f"its front failed with {type(error).__name__}")

    def _break_down(self, fault: str) -> None:
        with self._lock:
            is_first, self._fault = not self._fault, self._fault or fault
            requests, self._queue.requests = self._queue.requests, []
        if is_first:
            backend.log_error(f"the server is unhealthy: {fault}")
        for request in requests:
            self._fail(request.model, request.caller, UnavailableError(STOPPING))
