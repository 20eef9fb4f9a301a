"""Our requests as tritonclient's calls, and its answers and errors as ours."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from h2ce.api.contract import (
    EXPIRED,
    FRONT,
    GIVEN_UP,
    INFO_MODEL,
    INFO_PARAMETER,
    LINEUP_PARAMETER,
    OVERLOADED,
    PASSING,
    RANKED,
    UNKNOWN_MODEL,
    Tensors,
)
from h2ce.api.errors import (
    AuthenticationError,
    DeadlineExceededError,
    InvalidRequestError,
    OverloadedError,
    ServerError,
    UnavailableError,
    UnknownModelError,
)
from h2ce.api.key import GRPC_TOKEN_HEADER, KEY_VARIABLE
from h2ce.api.result import Ranking
from h2ce.pipeline.model_info import ModelInfo
from h2ce.pipeline.request import Candidate, EncodedRequest

_SECONDS_FOR_CONFIG = 2  # It does not queue, so only a server that hangs takes longer.

Send = Callable[[Any, float | None, dict[str, str]], Any]
"""Makes one call to a server, within so many seconds, and with these headers."""


def inference(request: EncodedRequest, request_id: str | None) -> Send:
    if not isinstance(request_id, str | None):
        raise InvalidRequestError(f"request_id must be a string, not {type(request_id).__name__}")
    encodable_id = (request_id or "").encode(errors="replace").decode()
    inputs = triton_inputs(request.to_tensors())

    def send(server: Any, seconds: float | None, headers: dict[str, str]) -> Any:
        # gRPC enforces the first. Only the second reaches the queue, which admits by it.
        microseconds = seconds and math.ceil(seconds * 1e6)
        return server.infer(
            FRONT,
            inputs,
            request_id=encodable_id,
            client_timeout=seconds,
            timeout=microseconds,
            headers=headers,
        )

    return send


def configuration(server: Any, seconds: float | None, headers: dict[str, str]) -> Any:
    return server.get_model_config(
        INFO_MODEL, headers=headers, client_timeout=min(seconds or math.inf, _SECONDS_FOR_CONFIG)
    )


def models_in(answer: Any) -> dict[str, ModelInfo]:
    """A stock Triton has one, and no name for it but its own."""
    parameters = answer.config.parameters
    try:
        if named := parameters[LINEUP_PARAMETER].string_value:
            return msgspec.json.decode(named, type=dict[str, ModelInfo])
        info = msgspec.json.decode(parameters[INFO_PARAMETER].string_value, type=ModelInfo)
    except msgspec.DecodeError as error:
        raise ServerError(f"the server is of another release than this client: {error}") from None
    return {info.model: info}


def triton_inputs(tensors: Tensors) -> list[Any]:
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in tensors.items()
    ]


def ranking_in(answer: Any, candidates: Sequence[Candidate], top_n: int | None) -> Ranking:
    tensors = {name: answer.as_numpy(name) for name in RANKED}
    if missing := [name for name, tensor in tensors.items() if tensor is None]:
        raise ServerError(f"the server's answer has no {missing[0]}; upgrade it to this release")
    return Ranking.from_tensors(tensors, candidates, top_n)


@contextmanager
def typed_errors(url: str) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        message = error.message()
        status = (error.status() or "").removeprefix("StatusCode.")
        if status == "NOT_FOUND" and UNKNOWN_MODEL in message:
            raise UnknownModelError(message) from None
        if status == "INVALID_ARGUMENT":
            raise InvalidRequestError(message) from None
        if status == "UNAVAILABLE" and GRPC_TOKEN_HEADER in message:
            raise AuthenticationError(
                f"the server at {url} asks for a key, and got none or another; set {KEY_VARIABLE}"
            ) from None
        if status == "DEADLINE_EXCEEDED" or message.endswith(EXPIRED):
            raise DeadlineExceededError(f"the server at {url} did not answer in time") from None
        if status == "UNAVAILABLE" and message.startswith(OVERLOADED):
            raise OverloadedError(f"the server at {url} is {message}") from None
        may_pass = GIVEN_UP.search(message) or PASSING.search(message)
        if status in ("UNAVAILABLE", "CANCELLED") or may_pass:
            raise UnavailableError(f"the server at {url} is unavailable: {message}") from None
        raise ServerError(f"the server at {url} failed: {message}") from None
