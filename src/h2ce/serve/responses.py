"""Between the Python backend's requests and responses, and our arrays and errors."""

import math
from typing import Any

import triton_python_backend_utils as backend

from h2ce.api.errors import H2ceError, InvalidRequestError, UnavailableError
from h2ce.pipeline.arrays import Tensors

EXPIRED = UnavailableError("the request's timeout passed before it was scored")


def inputs_of(request: Any) -> Tensors:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def timeout_of(request: Any) -> float:
    """In seconds. It is Triton's own request field, since a step never sees a gRPC deadline."""
    return float(request.timeout() / 1e6) or math.inf


def response(*parts: Tensors) -> Any:
    return backend.InferenceResponse([backend.Tensor(*each) for p in parts for each in p.items()])


def failure(error: H2ceError) -> Any:
    codes = {InvalidRequestError: "INVALID_ARG", UnavailableError: "UNAVAILABLE"}
    code = next((name for kind, name in codes.items() if isinstance(error, kind)), "INTERNAL")
    cause = backend.TritonError(str(error), getattr(backend.TritonError, code))
    return backend.InferenceResponse(error=cause)
