"""The ensemble's models, as Triton's Python backend runs them. None keeps any state between calls.

Each is loaded and warm when `initialize` returns, and Triton opens no port before that.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from h2ce.api.contract import Tensors
from h2ce.api.errors import H2ceError, InvalidRequestError
from h2ce.api.target import CPU
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.flow import FIRST_STEP, LAST_STEP, Job, flow
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, MAX_ROWS
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.sequences import Sequences
from h2ce.serve.backend import Model, inputs_of, log_error, response
from h2ce.serve.log import without_message
from h2ce.serve.messages import INVALID
from h2ce.serve.tensors import (
    CANDIDATES,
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


class ChoosingStep(_Step):
    """Records the logits of the engine before it, and chooses what the next one scores."""

    def answer(self, inputs: Tensors) -> Tensors:
        return self.batch_for(self.job_in(inputs), decode(inputs[CANDIDATES], Candidates))

    def job_in(self, inputs: Tensors) -> Job:
        job, stages = decode(inputs[JOB], Job), flow(self.layout)
        if len(logits := logits_in(inputs)):
            job.record([*stages.values()][[*stages, LAST_STEP].index(self.name) - 1], logits)
        return job

    def batch_for(self, job: Job, candidates: Candidates) -> Tensors:
        """An ensemble has no conditional step, so an engine with nothing to score is called too."""
        stage, manifest = flow(self.layout)[self.name], self.repository.manifest
        batch = job.next_batch(stage, candidates, MAX_ROWS if manifest.target.reads_rows else None)
        return {JOB: encode(job), **engine_inputs(manifest, stage, batch)}


class TokenizeStep(ChoosingStep):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self._tokenize = self.repository.tokenizer()
        self._tokenize(EncodedRequest.from_arguments("warm up", []))

    def answer(self, inputs: Tensors) -> Tensors:
        job = decode(inputs[JOB], Job)
        earlier = decode(inputs[CANDIDATES], Candidates) if CANDIDATES in inputs else None
        if earlier and TEXT not in inputs:
            return {CANDIDATES: inputs[CANDIDATES], **self.batch_for(job, earlier)}
        text = decode(inputs[TEXT], EncodedRequest)
        is_last = len(text.candidates) == job.unread
        has_content = earlier is not None and not earlier.tokens.is_blank
        first = len(earlier.copies) if earlier else 0
        candidates = job.add(self._tokenize(text, first, has_content or not is_last), earlier)
        return {CANDIDATES: encode(candidates), **self.batch_for(job, candidates)}


class CopelandStep(ChoosingStep):
    def answer(self, inputs: Tensors) -> Tensors:
        (job := self.job_in(inputs)).end_pass()
        return {JOB: encode(job)}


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
