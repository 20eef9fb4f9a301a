"""Triton's Python backend, in our arrays and errors."""

import json
import math
import threading
import time
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from h2ce.api.contract import Tensors
from h2ce.api.errors import (
    H2ceError,
    InvalidRequestError,
    ServerError,
    UnavailableError,
    UnknownModelError,
)
from h2ce.serve.heartbeat import Heartbeat
from h2ce.serve.lineup import lineup_in_triton
from h2ce.serve.messages import INVALID
from h2ce.terminal.tables import printable

_LONGEST_ID = 128
_LONGEST_ERROR = 600
"""In characters. gRPC puts an error in a header, and replaces one of over 8 KB with its own."""


class Model:
    def initialize(self, args: dict[str, str]) -> None:
        self.heartbeat = Heartbeat()
        self.lineup = lineup_in_triton(Path(args["model_repository"]))


class Caller:
    """The way back to whoever sent a request. Any thread may use it, and only one answer goes."""

    def __init__(self, request: Any) -> None:
        self.id = _id_of(request)
        self.timeout = float(request.timeout() / 1e6) or math.inf
        """In seconds. It is Triton's own field, since a model never sees a gRPC deadline."""
        self.arrived = time.monotonic()
        self.deadline = self.arrived + self.timeout
        self._outputs, self._sender = (
            request.requested_output_names(),
            request.get_response_sender(),
        )
        self._lock = threading.Lock()  # Triton frees what is behind the sender as it answers.

    def has_left(self) -> bool:
        with self._lock:
            return self._sender is None or bool(self._sender.is_cancelled())

    def answer(self, outcome: Tensors | H2ceError) -> bool:
        """Return whether this answer is the first, and so the one that goes."""
        if not isinstance(outcome, H2ceError):
            outcome = {name: outcome[name] for name in self._outputs}
        reply = response(outcome)
        with self._lock:
            sender, self._sender = self._sender, None
        if sender is not None:
            try:
                sender.send(reply, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            except triton.TritonModelException as error:
                log_error(f"the answer could not be sent: {error}", self.id)
        return sender is not None


def _id_of(request: Any) -> str:
    """Triton's own field, or else the header, which it passes on as a parameter."""
    try:
        parameters = {key.lower(): value for key, value in json.loads(request.parameters()).items()}
        given = request.request_id() or parameters.get("x-request-id", "")
        return printable(str(given)[:_LONGEST_ID])
    except ValueError:  # It is not UTF-8.
        return ""


def inputs_of(request: Any) -> Tensors:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def response(outcome: Tensors | H2ceError) -> Any:
    if not isinstance(outcome, H2ceError):
        return triton.InferenceResponse([triton.Tensor(*each) for each in outcome.items()])
    codes = {
        UnknownModelError: "NOT_FOUND",
        InvalidRequestError: "INVALID_ARG",
        UnavailableError: "UNAVAILABLE",
    }
    code = next((name for kind, name in codes.items() if isinstance(outcome, kind)), "INTERNAL")
    message = printable(str(outcome)[:_LONGEST_ERROR])
    return triton.InferenceResponse(
        error=triton.TritonError(message, getattr(triton.TritonError, code))
    )


def call(model: str, inputs: Tensors, outputs: list[str], request_id: str) -> Tensors:
    tensors = [triton.Tensor(*each) for each in inputs.items()]
    on_cpu = triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0)
    request = triton.InferenceRequest(
        request_id=request_id,
        model_name=model,
        inputs=tensors,
        requested_output_names=outputs,
        preferred_memory=on_cpu,
    )
    try:
        if not (answer := request.exec()).has_error():
            # Copied, since a view would hold on to Triton's shared memory.
            return {each.name(): each.as_numpy().copy() for each in answer.output_tensors()}
        message = answer.error().message().removeprefix(f"in ensemble '{model}', ")
    except triton.TritonModelException as error:
        message = str(error)
    # The id is the caller's text, and must not pass for Triton's words.
    message = message.replace(f"[request id: {request_id}] ", "")
    if message.startswith(INVALID):
        raise InvalidRequestError(message.removeprefix(INVALID))
    raise ServerError(message)


def log_error(message: str, *request_ids: str) -> None:
    """An id is the caller's text, so it is quoted, and cannot pass for a line of the log."""
    named = "".join(f"[request {each!r}] " for each in request_ids if each)
    triton.Logger.log_error(named + message)
