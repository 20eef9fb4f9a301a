"""The front's calls of each model's ensemble, and what they show of its health."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from h2ce.api.contract import GIVEN_UP, PASSING, STOPPING, Tensors
from h2ce.api.errors import H2ceError, ServerError, UnavailableError
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.flow import Job
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS
from h2ce.pipeline.sequences import Sequences
from h2ce.serve import backend
from h2ce.serve.lineup import Served
from h2ce.serve.messages import STEP_LOST
from h2ce.serve.pace import Pace, Speed
from h2ce.serve.pieces import WINDOW
from h2ce.serve.queue import Queue
from h2ce.serve.selftest import SelfTest
from h2ce.serve.tensors import (
    CANDIDATES_OUT,
    ENSEMBLE,
    JOB,
    JOB_OUT,
    SLOTS,
    Record,
    decode,
    encode,
    engine_inputs,
    logits_in,
)
from h2ce.serve.watchdog import Watchdog

_CHECKS_TO_FAIL = 3
_TIMED_SHARE_OF_WINDOW = 0.25
"""Enough to fill the engines, and little enough to keep a large model's start short."""
_SECONDS_BETWEEN_GPU_CHECKS = 30
"""A GPU can break while it is idle, and a native backend can then answer without an error."""


class Costs(NamedTuple):
    """A model's times, in tokens of the slowest model."""

    token: float = 1
    call: float = 0


class Ensembles:
    def __init__(
        self,
        models: Sequence[Served],
        device: str,
        queue: Queue[Any],
        on_fault: Callable[[str], None],
    ) -> None:
        self._models, self._device, self._queue, self._on_fault = models, device, queue, on_fault
        self.costs = {each.name: Costs() for each in models}
        self.watchdog, self.is_checked = Watchdog(), False
        self.is_loaded = threading.Event()
        """We know that only once Triton passes something on to us. Asking it crashes 2.51."""
        self._is_in_doubt, self._checking = threading.Event(), threading.Lock()

    def advance(
        self, model: Served, job: Job, inputs: Tensors, tokens: int, request_id: str = ""
    ) -> tuple[Job, Record]:
        """One pass, of about so many tokens. The inputs are text, candidates or both."""
        inputs, outputs = {**inputs, JOB: encode(job)}, [JOB_OUT, CANDIDATES_OUT]
        answer = self._call(model.prefix + ENSEMBLE, inputs, outputs, tokens, request_id)
        return decode(answer[JOB_OUT], Job), answer[CANDIDATES_OUT]

    def keep_checking(self, on_passed: Callable[[], None]) -> None:
        """At the start, and after any failure. One request's bad luck must not end the server."""
        self.is_loaded.wait()
        failures = 0
        is_for_gpu = any(each.repository.manifest.target.device == "cuda" for each in self._models)
        while failures < _CHECKS_TO_FAIL:
            self._is_in_doubt.clear()
            try:
                with self._checking:
                    self._check()
            except H2ceError as error:
                failures, cause = failures + 1, error
                time.sleep(1)
            else:
                failures, self.is_checked = 0, True
                on_passed()
                self._is_in_doubt.wait(_SECONDS_BETWEEN_GPU_CHECKS if is_for_gpu else None)
        self._on_fault(f"one of its steps keeps failing: {cause}")

    def stop_checking(self) -> None:
        """Wait for a check that is under way. No other begins."""
        self._checking.acquire()

    def _check(self) -> None:
        tests = {
            each.name: SelfTest(
                each.repository, partial(self.advance, each), partial(self._score, each)
            )
            for each in self._models
        }
        for test in tests.values():
            test.check(is_thorough=not self.is_checked)
        if not self.is_checked:
            self._measure(tests)

    def _measure(self, tests: dict[str, SelfTest]) -> None:
        """Now, while each model runs alone. Later their calls overlap, and so do their times."""
        tokens = round(_TIMED_SHARE_OF_WINDOW * self._queue.window)
        speeds = {name: Speed.of(*test.timings(tokens)) for name, test in tests.items()}
        slowest = min(each.tokens_in_a_second for each in speeds.values())
        self.costs = {
            name: Costs(slowest / own, slowest * fixed_seconds)
            for name, (own, fixed_seconds) in speeds.items()
        }
        self._queue.window = WINDOW.tokens(self._device, slowest)
        self._queue.pace = Pace(slowest, self._queue.window)

    def _score(self, model: Served, stage: Stage, sequences: Sequences) -> Floats:
        tensors = engine_inputs(model.repository.manifest, stage, sequences)
        inputs = {name: tensor for name, tensor in tensors.items() if name != SLOTS}
        answer = self._call(model.prefix + stage, inputs, [LOGITS], len(sequences.token_ids))
        return logits_in({**tensors, **answer})

    def _call(
        self, model: str, inputs: Tensors, outputs: list[str], tokens: int, request_id: str = ""
    ) -> Tensors:
        try:
            with self.watchdog.watching(self._queue.seconds_for_call(tokens)):
                return backend.call(model, inputs, outputs, request_id)
        except ServerError as error:
            if GIVEN_UP.search(str(error)):
                # Triton is then out of step with it, and could take one answer for another's.
                self._on_fault(STEP_LOST)
                raise UnavailableError(STOPPING) from None
            if PASSING.search(str(error)):
                raise UnavailableError(str(error)) from None
            self._is_in_doubt.set()
            raise
