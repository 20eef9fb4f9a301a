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
from h2ce.pipeline.arrays import Floats, Tensors, as_tensors, from_tensors
from h2ce.pipeline.flow import FIRST_STEP, flow
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, Rows, pack, unpack
from h2ce.serve.backend import Model, inputs_of, log_error, response
from h2ce.serve.log import without_message
from h2ce.serve.messages import INVALID, JOB, Envelope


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
    """Gives a job its text, or the last engine's logits, and packs its batch for the next."""

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        steps = flow(self.layout)
        place = next((i for i, step in enumerate(steps) if step.name == self.name), len(steps))
        self._before, self._own = (None, *steps, None)[place : place + 2]
        if self._before is None:
            self._tokenize = self.repository.tokenizer()
            self._tokenize(EncodedRequest.from_arguments("warm up", []))

    def answer(self, inputs: Tensors) -> Tensors:
        job, text, slots = Envelope.decode(inputs[JOB])
        if text is not None:
            first = len(job.read.truncated) if job.read else 0
            is_last = len(text.candidates) == job.unread
            has_content = job.read is not None and not job.read.is_blank
            job.add(self._tokenize(text, first, may_be_blank=has_content or not is_last))
        if self._before is not None and slots is not None:
            job.record(self._before.stage, inputs[LOGITS].take(slots))
        if self._own is None:
            job.end_pass()
            return Envelope(job).to_tensors()
        # An ensemble has no conditional step, and Triton refuses a batch of no rows.
        batch, shape = job.next_batch(self._own), self.layout.row_shape(self._own.stage)
        sizes = self.repository.manifest.cuda_graph_rows
        rows, slots = (shape.padding(1), None) if batch is None else pack(batch, shape, sizes)
        return {**as_tensors(rows), **Envelope(job, slots=slots).to_tensors()}


class EngineStep(_Step):
    """Stands where a native backend would, and so takes packed rows, from many calls at once."""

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
            parts = [from_tensors(Rows, inputs_of(request)) for request in requests]
            logits = self._score(Rows(*map(np.concatenate, zip(*parts, strict=True))))
        except Exception as error:
            self._log(error, requests)
            return super().answer_all(requests)
        borders = np.cumsum([len(part.segments) for part in parts[:-1]], dtype=int)
        return [{LOGITS: own} for own in np.split(logits, borders)]

    def answer(self, inputs: Tensors) -> Tensors:
        return {LOGITS: self._score(from_tensors(Rows, inputs))}

    def _score(self, rows: Rows) -> Floats:
        sequences, slots = unpack(rows)
        logits = np.zeros(rows.cls_offsets.shape, np.float32)
        if len(slots):
            logits.put(slots, self._engine(sequences))
        return logits
