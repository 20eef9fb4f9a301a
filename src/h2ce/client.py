"""gRPC clients for the `rerank` ensemble."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from h2ce.arrays import Tensors
from h2ce.errors import (
    DeadlineExceededError,
    InvalidRequestError,
    OverloadedError,
    ServerError,
    UnavailableError,
)
from h2ce.limits import DEFAULT_TIMEOUT_SECONDS
from h2ce.model_info import ModelInfo
from h2ce.request import Candidate, EncodedRequest, PositionLike
from h2ce.result import Ranking
from h2ce.retries import Attempt, Rotation
from h2ce.triton.contract import ENSEMBLE, FIRST_STEP, MODEL_INFO, OVERLOADED, RANKED

DEFAULT_URL = "127.0.0.1:8001"
DEFAULT_RETRIES = 3

_LONGEST_TIMEOUT_SECONDS = 1e9  # More would overflow gRPC's deadline.
_SECONDS_FOR_CONFIG = 2  # It does not queue, so only a server that hangs takes longer.
_CHANNEL_OPTIONS = [
    # gRPC would wait up to two minutes before it tried a server that had been down.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.min_reconnect_backoff_ms", 2000),  # Despite its name, the time allowed to connect.
    ("grpc.enable_http_proxy", 0),  # A proxy meant for the web must not get queries and positions.
    ("grpc.use_local_subchannel_pool", 1),
]
_GOING_DOWN = re.compile("is not healthy|has no available versions|is not at ready state")
"""Triton's words, under other codes, when a step has died or the models are being unloaded."""

_Send = Callable[[Any, float | None], Any]
"""Makes one call to a server, within so many seconds."""


@dataclass(frozen=True)
class Tls:
    """PEM files. With none, the server's certificate must come from a public authority."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    """With `cert`, for a server that asks who the client is."""


class _Client:
    _connect: ClassVar[type[Any]]

    def __init__(
        self,
        url: str | Sequence[str] = DEFAULT_URL,
        timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
        retries: int = DEFAULT_RETRIES,
        tls: Tls | bool = False,
    ) -> None:
        """`timeout` covers a whole call. Several addresses, all of one model, take turns."""
        self._urls = _checked_urls(url)
        if retries < 0 or not (timeout is None or 0 < timeout < _LONGEST_TIMEOUT_SECONDS):
            raise InvalidRequestError(
                "timeout must be seconds above 0, or None; retries, 0 or more"
            )
        self._rotation = Rotation(len(self._urls), retries, timeout)
        files = tls if isinstance(tls, Tls) else Tls()
        self._connection = {
            "ssl": bool(tls),
            "root_certificates": files.ca,
            "certificate_chain": files.cert,
            "private_key": files.key,
            "channel_args": _CHANNEL_OPTIONS,
        }

    @cached_property
    def _servers(self) -> list[Any]:
        """Made on first use: an asyncio channel binds to an event loop, and none may run yet."""
        return [self._connect(url, **self._connection) for url in self._urls]


class Client(_Client):
    """One connection to each server, which threads may share."""

    _connect = triton.InferenceServerClient

    def rerank(
        self,
        query: str,
        candidates: Sequence[Candidate],
        position: PositionLike | None = None,
        top_k: int | None = None,
        half_matrix: bool = False,
    ) -> Ranking:
        """Rank every candidate. Stage 2 reorders the best `top_k`: 10 by default, none if 0."""
        request = EncodedRequest.from_arguments(query, candidates, position, top_k, half_matrix)
        return _ranking(self._call(_inference(request)), candidates)

    def model_info(self) -> ModelInfo:
        """The served model's name and format. It fails unless a server is ready."""
        return _model_info(self._call(_configuration))

    def _call(self, send: _Send) -> Any:
        failures = _Failures(self._urls, self._rotation)
        for attempt in self._rotation.attempts():
            time.sleep(attempt.pause)
            with failures.retried(attempt):
                return send(self._servers[attempt.server], attempt.timeout)
        raise failures.error()

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client):
    """One connection to each server, which the tasks of one event loop may share."""

    _connect = triton_aio.InferenceServerClient

    async def rerank(
        self,
        query: str,
        candidates: Sequence[Candidate],
        position: PositionLike | None = None,
        top_k: int | None = None,
        half_matrix: bool = False,
    ) -> Ranking:
        """See `Client.rerank`."""
        request = EncodedRequest.from_arguments(query, candidates, position, top_k, half_matrix)
        return _ranking(await self._call(_inference(request)), candidates)

    async def model_info(self) -> ModelInfo:
        """The served model's name and format. It fails unless a server is ready."""
        return _model_info(await self._call(_configuration))

    async def _call(self, send: _Send) -> Any:
        failures = _Failures(self._urls, self._rotation)
        for attempt in self._rotation.attempts():
            await asyncio.sleep(attempt.pause)
            with failures.retried(attempt):
                return await send(self._servers[attempt.server], attempt.timeout)
        raise failures.error()

    async def close(self) -> None:
        for server in self._servers:
            await server.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Failures:
    """Why each server did not take one call."""

    def __init__(self, urls: Sequence[str], rotation: Rotation) -> None:
        self._urls, self._rotation = urls, rotation
        self._latest: dict[int, UnavailableError] = {}

    @contextmanager
    def retried(self, attempt: Attempt) -> Iterator[None]:
        """Ranking changes nothing on a server, so it is safe to send again whatever came of it."""
        try:
            with typed_errors(self._urls[attempt.server]):
                yield
        except UnavailableError as error:
            self._latest[attempt.server] = error
            self._rotation.shun(attempt.server, seconds=1)
        except DeadlineExceededError:
            # For longer, since finding out again would cost another call its whole timeout.
            self._rotation.shun(attempt.server, seconds=10)
            raise

    def error(self) -> UnavailableError:
        errors = self._latest.values()
        is_busy = any(isinstance(error, OverloadedError) for error in errors)
        return (OverloadedError if is_busy else UnavailableError)("; ".join(map(str, errors)))


def _checked_urls(given: str | Sequence[str]) -> list[str]:
    urls = [url.strip() for url in (given.split(",") if isinstance(given, str) else given)]
    for url in urls or [""]:
        if not url or url.startswith(("http://", "https://", "grpc://")):
            raise ServerError(
                f"give each gRPC address as HOST:PORT, such as {DEFAULT_URL}, not '{url}'"
            )
    return urls


def _inference(request: EncodedRequest) -> _Send:
    inputs = triton_inputs(request.to_tensors())

    def send(server: Any, seconds: float | None) -> Any:
        # gRPC enforces the first. Only the second reaches the steps, so that they can give up too.
        microseconds = seconds and math.ceil(seconds * 1e6)
        return server.infer(ENSEMBLE, inputs, client_timeout=seconds, timeout=microseconds)

    return send


def _configuration(server: Any, seconds: float | None) -> Any:
    return server.get_model_config(
        FIRST_STEP, client_timeout=min(seconds or math.inf, _SECONDS_FOR_CONFIG)
    )


def _model_info(answer: Any) -> ModelInfo:
    return msgspec.json.decode(answer.config.parameters[MODEL_INFO].string_value, type=ModelInfo)


def triton_inputs(tensors: Tensors) -> list[Any]:
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in tensors.items()
    ]


def _ranking(answer: Any, candidates: Sequence[Candidate]) -> Ranking:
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
