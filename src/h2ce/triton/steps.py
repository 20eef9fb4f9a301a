"""The five models of the ensemble, as Triton's Python backend runs them.

Every exported repository imports these classes by name. Each warms up in `initialize`, which
Triton waits for before it says that it is ready.
"""

import traceback
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from h2ce.arrays import Tensors, as_tensors, from_tensors
from h2ce.errors import H2ceError, InvalidRequestError
from h2ce.repository import Repository
from h2ce.request import EncodedRequest
from h2ce.stages.candidates import Candidates, pack_candidates
from h2ce.stages.copeland import rank
from h2ce.stages.layout import Stage
from h2ce.stages.pack import LOGITS, Rows, pack
from h2ce.stages.pairs import Shortlist, pack_pairs
from h2ce.stages.probe import probe_sequences
from h2ce.target import CPU
from h2ce.triton.contract import CANDIDATE_PREFIX, SHORTLIST_PREFIX


class _Step(ABC):
    def initialize(self, args: dict[str, str]) -> None:
        self.repository = Repository.open(Path(args["model_repository"]).parent)
        self.layout = self.repository.manifest.layout

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer_alone(request) for request in requests]

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors: ...

    def _answer_alone(self, request: Any) -> Any:
        """An exception that escaped would fail the whole batch and send a traceback to callers."""
        try:
            return _response(self.run(_inputs(request)))
        except InvalidRequestError as error:
            failure = backend.TritonError(str(error), backend.TritonError.INVALID_ARG)
        except H2ceError as error:
            failure = backend.TritonError(str(error))
        except Exception:
            backend.Logger.log_error(traceback.format_exc())
            step = type(self).__name__.lower()
            failure = backend.TritonError(f"the {step} step failed; the server's log says why")
        return backend.InferenceResponse(error=failure)


class Tokenize(_Step):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self._tokenize = self.repository.tokenizer()
        self._tokenize(EncodedRequest.from_arguments("warm up", []))

    def run(self, inputs: Tensors) -> Tensors:
        request = EncodedRequest.from_tensors(inputs)
        tokens = self._tokenize(request)
        rows, candidates = pack_candidates(self.layout, tokens, request.top_k, request.half_matrix)
        return {**as_tensors(rows), **as_tensors(candidates, CANDIDATE_PREFIX)}


class _EngineStep(_Step):
    stage: Stage

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        on_gpu = args["model_instance_kind"] == "GPU"
        device = (
            self.repository.device(f"cuda:{args['model_instance_device_id']}") if on_gpu else CPU
        )
        self._engine = self.repository.engine(self.stage, device)
        rows, _ = pack(probe_sequences(self.layout, self.stage), self.layout.row_shape(self.stage))
        self._engine(rows)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Score the rows of all requests as one batch. If that fails, find whose fault it was."""
        try:
            parts = [from_tensors(Rows, _inputs(request)) for request in requests]
            logits = self._engine(Rows(*map(np.concatenate, zip(*parts, strict=True))))
        except Exception:
            return super().execute(requests)
        borders = np.cumsum([len(part.token_ids) for part in parts[:-1]], dtype=int)
        return [_response({LOGITS: own}) for own in np.split(logits, borders)]

    def run(self, inputs: Tensors) -> Tensors:
        return {LOGITS: self._engine(from_tensors(Rows, inputs))}


class Pointwise(_EngineStep):
    stage = Stage.POINTWISE


class Pairs(_Step):
    def run(self, inputs: Tensors) -> Tensors:
        candidates = from_tensors(Candidates, inputs, CANDIDATE_PREFIX)
        rows, shortlist = pack_pairs(self.layout, candidates, inputs[LOGITS])
        return {**as_tensors(rows), **as_tensors(shortlist, SHORTLIST_PREFIX)}


class Pairwise(_EngineStep):
    stage = Stage.PAIRWISE


class Copeland(_Step):
    def run(self, inputs: Tensors) -> Tensors:
        return as_tensors(rank(from_tensors(Shortlist, inputs, SHORTLIST_PREFIX), inputs[LOGITS]))


def _inputs(request: Any) -> Tensors:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def _response(outputs: Tensors) -> Any:
    return backend.InferenceResponse([backend.Tensor(*output) for output in outputs.items()])
