"""The five models of the ensemble, as Triton's Python backend runs them.

Every exported repository imports these classes by name. Each warms up in `initialize`, which
Triton waits for before it says that it is ready.
"""

import os
import time
import traceback
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend
from numpy.typing import NDArray

from h2ce.api.errors import H2ceError, InvalidRequestError, UnavailableError
from h2ce.api.request import EncodedRequest
from h2ce.api.target import CPU
from h2ce.engines.base import CHUNK_TOKENS, no_logits
from h2ce.export.repository import Repository
from h2ce.pipeline.arrays import Bools, Floats, as_tensors, from_tensors
from h2ce.pipeline.candidates import Candidates, pack_candidates
from h2ce.pipeline.copeland import rank
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, Rows, pack
from h2ce.pipeline.pairs import Shortlist, expected_pair_tokens, pack_pairs
from h2ce.pipeline.probe import probe_sequences
from h2ce.serve import metrics
from h2ce.serve.backlog import Phase, Refusal
from h2ce.serve.contract import (
    CANDIDATE_PREFIX,
    CANDIDATE_TICKET,
    OVERLOADED,
    SHORTLIST_PREFIX,
    SHORTLIST_TICKET,
)
from h2ce.serve.gate import Gate
from h2ce.serve.ledger import Ledger, capacity_in
from h2ce.serve.metrics import Counter
from h2ce.serve.responses import EXPIRED, failure, inputs_of, response, timeout_of

_INVALID = "invalid"
_REFUSALS = {
    Refusal.FULL: f"{OVERLOADED}: the queue is full; try again shortly, or on another server",
    Refusal.LATE: f"{OVERLOADED}: the queue is too long for this request's timeout",
    Refusal.STOPPING: "the server is stopping; try another",
}


class _Step(ABC):
    def initialize(self, args: dict[str, str]) -> None:
        self.repository = Repository.open(Path(args["model_repository"]).parent)
        self.layout = self.repository.manifest.layout
        self.ledger = Ledger.of_this_server()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer_alone(request) for request in requests]

    @abstractmethod
    def answer(self, request: Any) -> Any:
        """A response, or None if a gate holds it."""

    def gate_to(self, stage: Stage) -> Gate:
        """A GPU gets through a full queue in moments, and needs it all at hand for its batches."""
        return Gate(self.ledger, stage, holds=self.repository.manifest.target.device == "cpu")

    def _answer_alone(self, request: Any) -> Any:
        """An exception that escaped would fail the whole batch and send a traceback to callers."""
        try:
            return self.answer(request)
        except H2ceError as error:
            return failure(error)
        except Exception as error:
            backend.Logger.log_error(self._describe(error))
            step = type(self).__name__.lower()
            return failure(H2ceError(f"the {step} step failed; the server's log says why"))

    def _describe(self, error: Exception) -> str:
        return "".join(traceback.format_exception(error))


class Tokenize(_Step):
    """It also admits requests, and what it refuses is never parsed."""

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self.ledger.clear()  # A Triton that was killed may have left tickets.
        self._capacity, self._gate = capacity_in(os.environ), self.gate_to(Stage.POINTWISE)
        self._refused = Counter(metrics.REFUSED, "reason", [_INVALID, *Refusal])
        self._tokenize = self.repository.tokenizer()
        self._tokenize(EncodedRequest.from_arguments("warm up", []))

    def finalize(self) -> None:
        self.ledger.path.unlink(missing_ok=True)

    def answer(self, request: Any) -> Any:
        ticket = self._admit(timeout_of(request))
        try:
            with self.ledger.working(Phase.TOKENIZE):
                asked = EncodedRequest.from_tensors(inputs_of(request))
                rows, candidates = pack_candidates(
                    self.layout, self._tokenize(asked), asked.top_k, asked.half_matrix
                )
        except InvalidRequestError:
            with self.ledger.backlog() as backlog:
                backlog.release(ticket)
            self._refused.add(value=_INVALID)
            raise
        numbered = {CANDIDATE_TICKET: np.array([ticket], np.int64)}
        outputs = response(as_tensors(rows), as_tensors(candidates, CANDIDATE_PREFIX), numbered)
        in_all = rows.tokens + expected_pair_tokens(self.layout, candidates)
        return self._gate.enter(request, outputs, ticket, rows.tokens, in_all)

    def _admit(self, timeout: float) -> int:
        with self.ledger.backlog() as backlog:
            if (refusal := backlog.refusal(self._capacity, timeout)) is None:
                return backlog.admit(timeout)
        self._refused.add(value=refusal)
        raise UnavailableError(_REFUSALS[refusal])

    def _describe(self, error: Exception) -> str:
        """Without the message, which could quote a query or a position."""
        return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])


class _EngineStep(_Step):
    stage: Stage

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        on_gpu = args["model_instance_kind"] == "GPU"
        device = (
            self.repository.device(f"cuda:{args['model_instance_device_id']}") if on_gpu else CPU
        )
        self._engine = self.repository.engine(self.stage, device)
        self._abandoned = Counter(metrics.ABANDONED, "stage", [self.stage])
        shape = self.layout.row_shape(self.stage)
        # A GPU engine's own chunk, and so large enough for any engine to run at full pace.
        self._rows_at_once = max(1, CHUNK_TOKENS["cuda"] // shape.width)
        self._engine(pack(probe_sequences(self.layout, self.stage), shape)[0])

    def execute(self, requests: list[Any]) -> list[Any]:
        """Score the rows of all requests as one batch. If that fails, find whose fault it was."""
        try:
            parts = [from_tensors(Rows, inputs_of(request)) for request in requests]
            rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
            counts = [len(part.token_ids) for part in parts]
            with self.ledger.working(Phase(self.stage), rows.tokens) as backlog:
                deadlines = [backlog.deadline_for(timeout_of(request)) for request in requests]
                logits, is_scored = self._score(rows, np.repeat(deadlines, counts))
        except Exception:
            return super().execute(requests)
        borders = np.cumsum(counts[:-1], dtype=int)
        by_request = zip(
            parts, np.split(logits, borders), np.split(is_scored, borders), strict=True
        )
        return [
            response({LOGITS: own}) if scored.all() else self._given_up(part, scored)
            for part, own, scored in by_request
        ]

    def answer(self, request: Any) -> Any:
        return response({LOGITS: self._engine(from_tensors(Rows, inputs_of(request)))})

    def _score(self, rows: Rows, deadlines: NDArray[np.float64]) -> tuple[Floats, Bools]:
        """A slice at a time, leaving out the rows whose deadline has passed by then."""
        logits, is_scored = no_logits(rows), np.zeros(len(deadlines), bool)
        while len(wanted := np.flatnonzero(~is_scored & (deadlines > time.monotonic()))):
            chosen = wanted[: self._rows_at_once]
            logits[chosen] = self._engine(Rows._make(array[chosen] for array in rows))
            is_scored[chosen] = True
        return logits, is_scored

    def _given_up(self, rows: Rows, is_scored: Bools) -> Any:
        with self.ledger.backlog() as backlog:  # Or the time spent would pass for a slower pace.
            backlog.scored_tokens += int(np.count_nonzero(rows.segments[is_scored]))
        self._abandoned.add(value=self.stage)
        return failure(EXPIRED)


class Pointwise(_EngineStep):
    stage = Stage.POINTWISE


class Pairs(_Step):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self._gate = self.gate_to(Stage.PAIRWISE)

    def answer(self, request: Any) -> Any:
        inputs = inputs_of(request)
        candidates = from_tensors(Candidates, inputs, CANDIDATE_PREFIX)
        rows, shortlist = pack_pairs(self.layout, candidates, inputs[LOGITS])
        numbered = {SHORTLIST_TICKET: (ticket := inputs[CANDIDATE_TICKET])}
        outputs = response(as_tensors(rows), as_tensors(shortlist, SHORTLIST_PREFIX), numbered)
        return self._gate.enter(request, outputs, ticket.item(), rows.tokens, rows.tokens)


class Pairwise(_EngineStep):
    stage = Stage.PAIRWISE


class Copeland(_Step):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self._candidates, self._truncated = Counter(metrics.CANDIDATES), Counter(metrics.TRUNCATED)

    def answer(self, request: Any) -> Any:
        inputs = inputs_of(request)
        with self.ledger.backlog() as backlog:
            backlog.release(inputs[SHORTLIST_TICKET].item())
        ranked = rank(from_tensors(Shortlist, inputs, SHORTLIST_PREFIX), inputs[LOGITS])
        self._candidates.add(len(ranked.order))
        self._truncated.add(int(ranked.truncated.sum()))
        return response(as_tensors(ranked))
