"""The front's calls of the ensemble, and what they show of its health."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from h2ce.api.contract import GIVEN_UP, PASSING, STOPPING
from h2ce.api.errors import H2ceError, ServerError, UnavailableError
from h2ce.api.request import EncodedRequest
from h2ce.export.repository import Repository
from h2ce.pipeline.arrays import Floats, Tensors, as_tensors
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Job
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, pack
from h2ce.pipeline.sequences import Sequences
from h2ce.serve import backend
from h2ce.serve.messages import ENSEMBLE, RESULT, STEP_LOST, Envelope
from h2ce.serve.queue import Queue
from h2ce.serve.watchdog import Watchdog

_CHECKS_TO_FAIL = 3
_SECONDS_BETWEEN_GPU_CHECKS = 30
"""A GPU can break while it is idle, and a native backend can then answer without an error."""


class Ensemble:
    def __init__(
        self,
        repository: Repository,
        queue: Queue[Any],
        on_fault: Callable[[str], None],
    ) -> None:
        self._repository, self._layout = repository, repository.manifest.layout
        self._queue, self._on_fault = queue, on_fault
        self.watchdog, self.is_checked = Watchdog(), False
        self.is_loaded = threading.Event()
        """We know that only once Triton passes something on to us. Asking it crashes 2.51."""
        self._is_in_doubt, self._checking = threading.Event(), threading.Lock()

    def advance(self, envelope: Envelope, tokens: int, request_id: str = "") -> Job:
        answer = self._call(ENSEMBLE, envelope.to_tensors(), RESULT, tokens, request_id)
        return Envelope.decode(answer).job

    def keep_checking(self, on_passed: Callable[[], None]) -> None:
        """At the start, and after any failure. One request's bad luck must not end the server."""
        self.is_loaded.wait()
        failures, is_for_gpu = 0, self._repository.manifest.target.device == "cuda"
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
        """A native backend can be checked only so, from outside."""
        empty = EncodedRequest.from_arguments("check", [])
        self.advance(Envelope(Job(self._layout, Plan(), 0), empty), tokens=0)
        for stage in self._layout.stages:
            self._repository.check(
                stage, partial(self._score, stage), is_thorough=not self.is_checked
            )

    def _score(self, stage: Stage, sequences: Sequences) -> Floats:
        rows, slots = pack(sequences, self._layout.row_shape(stage))
        tokens, start = len(sequences.token_ids), self.watchdog.awake_seconds()
        logits: Floats = self._call(stage, as_tensors(rows), LOGITS, tokens, request_id="")
        if not self.is_checked:  # So the first requests are admitted by a pace that was measured.
            self._queue.pace.add(
                self._layout.cost(stage) * tokens, self.watchdog.awake_seconds() - start
            )
        return logits.take(slots)

    def _call(self, model: str, inputs: Tensors, output: str, tokens: int, request_id: str) -> Any:
        try:
            with self.watchdog.watching(self._queue.seconds_for_call(tokens)):
                return backend.call(model, inputs, output, request_id)
        except ServerError as error:
            if GIVEN_UP.search(str(error)):
                # Triton is then out of step with it, and could take one answer for another's.
                self._on_fault(STEP_LOST)
                raise UnavailableError(STOPPING) from None
            if PASSING.search(str(error)):
                raise UnavailableError(str(error)) from None
            self._is_in_doubt.set()
            raise
