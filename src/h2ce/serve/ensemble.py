"""The front's calls of each model's ensemble, and what they show of its health."""

import threading
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from h2ce.api.contract import GIVEN_UP, PASSING, STOPPING
from h2ce.api.errors import H2ceError, ServerError, UnavailableError
from h2ce.api.request import EncodedRequest
from h2ce.pipeline.arrays import Floats, Tensors, as_tensors
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Job
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, pack
from h2ce.pipeline.probe import probe_sequences
from h2ce.pipeline.sequences import Sequences
from h2ce.serve import backend
from h2ce.serve.lineup import Served
from h2ce.serve.messages import ENSEMBLE, RESULT, STEP_LOST, Envelope
from h2ce.serve.queue import Queue
from h2ce.serve.watchdog import Watchdog

_CHECKS_TO_FAIL, _TIMINGS, _TIMED_TOKENS = 3, 3, 2048
_SECONDS_BETWEEN_GPU_CHECKS = 30
"""A GPU can break while it is idle, and a native backend can then answer without an error."""


class Ensembles:
    def __init__(
        self,
        models: Sequence[Served],
        queue: Queue[Any],
        on_fault: Callable[[str], None],
    ) -> None:
        self._models, self._queue, self._on_fault = models, queue, on_fault
        self.costs = {each.name: 1.0 for each in models}
        """The time that each model takes over a token, as a share of the slowest one's."""
        self.watchdog, self.is_checked = Watchdog(), False
        self.is_loaded = threading.Event()
        """We know that only once Triton passes something on to us. Asking it crashes 2.51."""
        self._is_in_doubt, self._checking = threading.Event(), threading.Lock()

    def advance(self, model: Served, envelope: Envelope, tokens: int, request_id: str = "") -> Job:
        answer = self._call(
            model.prefix + ENSEMBLE, envelope.to_tensors(), RESULT, tokens, request_id
        )
        return Envelope.decode(answer).job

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
        """A native backend can be checked only so, from outside."""
        empty = EncodedRequest.from_arguments("check", [])
        for model in self._models:
            if not self.is_checked:  # A quick model's pace would make a slow one seem to hang.
                self._queue.forget_pace()
            layout = model.repository.manifest.layout
            self.advance(model, Envelope(Job(layout, Plan(), 0), empty), tokens=0)
            for stage in layout.stages:
                engine = partial(self._score, model, stage)
                model.repository.check(stage, engine, is_thorough=not self.is_checked)
        if len(self._models) > 1 and not self.is_checked:
            self._weigh_models()

    def _weigh_models(self) -> None:
        """Now, while each runs alone. Later their calls overlap, and so do their times."""
        rates = {model.name: self._tokens_in_a_second(model) for model in self._models}
        self.costs = {name: min(rates.values()) / rate for name, rate in rates.items()}
        self._queue.forget_pace()
        self._queue.pace.add(_TIMED_TOKENS, _TIMED_TOKENS / min(rates.values()))

    def _tokens_in_a_second(self, model: Served) -> float:
        self._queue.forget_pace()
        probe = probe_sequences(model.repository.manifest.layout, Stage.POINTWISE)
        short = probe.take(probe.lengths.argsort()[:-1])  # All but the one that fills a row.
        batch = Sequences.concatenate([short] * (_TIMED_TOKENS // len(short.token_ids)))
        score = partial(self._score, model, Stage.POINTWISE, batch)
        return len(batch.token_ids) / min(timeit.repeat(score, number=1, repeat=_TIMINGS))

    def _score(self, model: Served, stage: Stage, sequences: Sequences) -> Floats:
        layout = model.repository.manifest.layout
        rows, slots = pack(sequences, layout.row_shape(stage))
        tokens, start = len(sequences.token_ids), self.watchdog.awake_seconds()
        logits: Floats = self._call(model.prefix + stage, as_tensors(rows), LOGITS, tokens, "")
        if not self.is_checked:  # So the first requests are admitted by a pace that was measured.
            self._queue.pace.add(layout.cost(stage) * tokens, self.watchdog.awake_seconds() - start)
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
