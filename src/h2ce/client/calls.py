"""Our requests as tritonclient's calls, and its answers and errors as ours."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from h2ce.api.errors import (
    DeadlineExceededError,
    InvalidRequestError,
    OverloadedError,
    ServerError,
    UnavailableError,
)
from h2ce.api.model_info import ModelInfo
from h2ce.api.request import Candidate, EncodedRequest
from h2ce.api.result import Ranking
from h2ce.pipeline.arrays import Tensors
from h2ce.serve.contract import ENSEMBLE, FIRST_STEP, MODEL_INFO, OVERLOADED, RANKED

_SECONDS_FOR_CONFIG = 2  # It does not queue, so only a server that hangs takes longer.
_GOING_DOWN = re.compile("is not healthy|has no available versions|is not at ready state")
"""Triton's words, under other codes, when a step has died or the models are being unloaded."""

Send = Callable[[Any, float | None], Any]
"""Makes one call to a server, within so many seconds."""


def inference(request: EncodedRequest) -> Send:
    inputs = triton_inputs(request.to_tensors())

    def send(server: Any, seconds: float | None) -> Any:
        # gRPC enforces the first. Only the second reaches the steps, so that they can give up too.
        microseconds = seconds and math.ceil(seconds * 1e6)
        return server.infer(ENSEMBLE, inputs, client_timeout=seconds, timeout=microseconds)

    return send


def configuration(server: Any, seconds: float | None) -> Any:
    return server.get_model_config(
        FIRST_STEP, client_timeout=min(seconds or math.inf, _SECONDS_FOR_CONFIG)
    )


def model_info_in(answer: Any) -> ModelInfo:
    return msgspec.json.decode(answer.config.parameters[MODEL_INFO].string_value, type=ModelInfo)


def triton_inputs(tensors: Tensors) -> list[Any]:
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in tensors.items()
    ]


def ranking_in(answer: Any, candidates: Sequence[Candidate]) -> Ranking:
    return Ranking.from_tensors({name: answer.as_numpy(name) for name in RANKED}, candidates)


@contextmanager
def typed_errors(url: str) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        message = error.message().removeprefix(f"in ensemble '{ENSEMBLE}', ")
        status = (error.status() or "").removeprefix("StatusCode.")
        if status == "INVALID_ARGUMENT":
            raise InvalidRequestError(message) from None
        if status == "DEADLINE_EXCEEDED":
            raise DeadlineExceededError(f"the server at {url} did not answer in time") from None
        if status == "UNAVAILABLE" and message.startswith(OVERLOADED):
            raise OverloadedError(f"the server at {url} is {message}") from None
        if status in ("UNAVAILABLE", "CANCELLED") or _GOING_DOWN.search(message):
            raise UnavailableError(f"the server at {url} is unavailable: {message}") from None
        raise ServerError(f"the server at {url} failed: {message}") from None
