"""The ensemble's models, as Triton's Python backend runs them. None keeps any state between calls.

Each is loaded and warm when `initialize` returns, and Triton opens no port before that.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from h2ce.api.errors import H2ceError, InvalidRequestError
from h2ce.api.request import EncodedRequest
from h2ce.api.target import CPU
from h2ce.pipeline.arrays import Tensors
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.flow import FIRST_STEP, LAST_STEP, Job, flow
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, MAX_ROWS
from h2ce.pipeline.sequences import Sequences
from h2ce.serve.backend import Model, inputs_of, log_error, response
from h2ce.serve.log import without_message
from h2ce.serve.messages import (
    CANDIDATES,
    INVALID,
    JOB,
    TEXT,
    decode,
    encode,
    engine_inputs,
    logits_in,
    sequences_in,
)


class _Step(Model, ABC):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        owner, dot, self.name = args["model_name"].rpartition(".")
        [self.repository] = (each.repository for each in self.lineup if each.prefix == owner + dot)
        self.layout = self.repository.manifest.layout

    def execute(self, requests: list[Any]) -> list[Any]:
        with self.heartbeat.during_call():
            return [response(outcome) for outcome in self.answer_all(requests)]

    def answer_all(self, requests: list[Any]) -> Sequence[Tensors | H2ceError]:
        return [self._answer_alone(request) for request in requests]

    @abstractmethod
    def answer(self, inputs: Tensors) -> Tensors: ...

    def _answer_alone(self, request: Any) -> Tensors | H2ceError:
        """An exception that escaped would fail the whole batch and send a traceback to callers."""
        try:
            return self.answer(inputs_of(request))
        except InvalidRequestError as error:
            return InvalidRequestError(f"{INVALID}{error}")
        except H2ceError as error:
            return error
        except Exception as error:
            self._log(error, [request])
            return H2ceError(f"the {self.name} step failed; the server's log says why")

    def _log(self, error: Exception, requests: list[Any]) -> None:
        cause = without_message(error)
        if self.name != FIRST_STEP:  # The later steps see only ids and numbers.
            cause = f"{error!r}\n{cause}"
        log_error(f"{self.name}: {cause}", *(each.request_id() for each in requests))


class JobStep(_Step):
    """Gives a job its text, or the last engine's logits, and makes its batch for the next."""

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        stages = flow(self.layout)
        self._stage = stages.get(self.name)
        self._most_rows = MAX_ROWS if self.repository.manifest.target.reads_rows else None
        place = [*stages, LAST_STEP].index(self.name)
        self._stage_before = [None, *stages.values()][place]
        if self.name == FIRST_STEP:
            self._tokenize = self.repository.tokenizer()
            self._tokenize(EncodedRequest.from_arguments("warm up", []))

    def answer(self, inputs: Tensors) -> Tensors:
        job, outputs = decode(inputs[JOB], Job), dict[str, Any]()
        if self._stage_before is not None and len(logits := logits_in(inputs)):
            job.record(self._stage_before, logits)
        if self._stage is None:
            job.end_pass()
            return {JOB: encode(job)}
        candidates = decode(inputs[CANDIDATES], Candidates) if CANDIDATES in inputs else None
        if TEXT in inputs:
            candidates = self._read(decode(inputs[TEXT], EncodedRequest), job, candidates)
        if self.name == FIRST_STEP:
            outputs[CANDIDATES] = encode(candidates) if TEXT in inputs else inputs[CANDIDATES]
        assert candidates is not None
        # An ensemble has no conditional step, so an engine with nothing to score is called too.
        batch = job.next_batch(self._stage, candidates, self._most_rows)
        outputs |= engine_inputs(self.repository.manifest, self._stage, batch)
        return outputs | {JOB: encode(job)}

    def _read(self, text: EncodedRequest, job: Job, earlier: Candidates | None) -> Candidates:
        is_last = len(text.candidates) == job.unread
        has_content = earlier is not None and not earlier.tokens.is_blank
        first = len(earlier.copies) if earlier else 0
        return job.add(self._tokenize(text, first, has_content or not is_last), earlier)


class EngineStep(_Step):
    """Stands where a native backend would. Triton gathers the calls of many requests for it."""

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        if (stage := Stage(self.name)) in self.layout.stages:
            on_gpu, number = args["model_instance_kind"] == "GPU", args["model_instance_device_id"]
            device = self.repository.device(f"cuda:{number}") if on_gpu else CPU
            self._engine = self.repository.engine(stage, device)
            self.repository.check(stage, self._engine)

    def answer_all(self, requests: list[Any]) -> Sequence[Tensors | H2ceError]:
        """As one batch. If that fails, each is tried again by itself."""
        try:
            return self._score([inputs_of(request) for request in requests])
        except Exception as error:
            self._log(error, requests)
            return super().answer_all(requests)

    def answer(self, inputs: Tensors) -> Tensors:
        return self._score([inputs])[0]

    def _score(self, calls: list[Tensors]) -> list[Tensors]:
        parts = [sequences_in(inputs) for inputs in calls]
        batch = Sequences.concatenate([sequences for sequences, _, _ in parts])
        logits, first = self._engine(batch) if len(batch.lengths) else np.empty(0), 0
        for _, slots, answer in parts:
            answer.put(slots, logits[first : (first := first + len(slots))])
        return [{LOGITS: answer} for _, _, answer in parts]
