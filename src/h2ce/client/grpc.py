"""gRPC clients for a server's `rerank` model."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio

from h2ce.api.contract import chosen_model
from h2ce.api.errors import (
    InvalidRequestError,
    ServerError,
)
from h2ce.api.key import grpc_headers
from h2ce.api.limits import DEFAULT_TIMEOUT_SECONDS
from h2ce.api.result import Ranking
from h2ce.client.calls import (
    Send,
    configuration,
    inference,
    models_in,
    ranking_in,
    typed_errors,
)
from h2ce.client.retries import Failures, Rotation
from h2ce.pipeline.model_info import ModelInfo
from h2ce.pipeline.request import (
    Candidate,
    Cut,
    EncodedRequest,
    PositionLike,
    check_timeout,
    check_top_n,
)

DEFAULT_URL = "127.0.0.1:8001"
DEFAULT_RETRIES = 3

_CHANNEL_OPTIONS = [
    # gRPC would wait up to two minutes before it tried a server that had been down.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.min_reconnect_backoff_ms", 2000),  # Despite its name, the time allowed to connect.
    ("grpc.enable_http_proxy", 0),  # A proxy meant for the web must not get queries and positions.
    ("grpc.use_local_subchannel_pool", 1),
]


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
        *,
        model: str | None = None,
        api_key: str | None = None,
    ) -> None:
        """`timeout` covers a whole call. Several addresses, all of the same models, take turns.

        `model` names one of a server's models. Without it, the first answers. `api_key` is the
        server's key, and by default the value of H2CE_API_KEY.
        """
        if not isinstance(api_key, str | None):
            raise InvalidRequestError(f"api_key must be a string, not {type(api_key).__name__}")
        self._urls, self._model, self._headers = _checked_urls(url), model, grpc_headers(api_key)
        check_timeout(timeout)
        if retries < 0:
            raise InvalidRequestError(f"retries must be 0 or more, not {retries}")
        self._rotation = Rotation(len(self._urls), retries, timeout)
        files = tls if isinstance(tls, Tls) else Tls()
        self._connection = {
            "ssl": bool(tls),
            "root_certificates": files.ca,
            "certificate_chain": files.cert,
            "private_key": files.key,
            "channel_args": _CHANNEL_OPTIONS,
        }

    def _own(self, models: dict[str, ModelInfo]) -> ModelInfo:
        return models[chosen_model(self._model, list(models))]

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
        request_id: str | None = None,
        *,
        exact: bool = False,
        top_n: int | None = None,
        timeout: float | None = None,
        cut: Cut | None = None,
        model: str | None = None,
    ) -> Ranking:
        """Rank the candidates, and return the best `top_n`, or all.

        The model's cascade decides how much work each gets. `top_k` has stage 2 compare just so
        many, and `exact` uses no cascade. `timeout` and `model` replace the client's for this call.
        The server logs `request_id` with any failure.
        """
        check_top_n(top_n)
        request = EncodedRequest.from_arguments(
            query, candidates, position, top_k, half_matrix, exact, cut, model or self._model
        )
        return ranking_in(self._call(inference(request, request_id), timeout), candidates, top_n)

    def model_info(self) -> ModelInfo:
        """The served model's name, format and cascade. It fails unless a server is ready."""
        return self._own(self.models())

    def models(self) -> dict[str, ModelInfo]:
        """All that the server holds, by the names that it serves them under."""
        return models_in(self._call(configuration))

    def _call(self, send: Send, timeout: float | None = None) -> Any:
        check_timeout(timeout)
        failures = Failures(self._rotation)
        for attempt in self._rotation.attempts(timeout):
            time.sleep(attempt.pause)
            with failures.retried(attempt), typed_errors(self._urls[attempt.server]):
                return send(self._servers[attempt.server], attempt.timeout, self._headers)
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
        request_id: str | None = None,
        *,
        exact: bool = False,
        top_n: int | None = None,
        timeout: float | None = None,
        cut: Cut | None = None,
        model: str | None = None,
    ) -> Ranking:
        """See `Client.rerank`."""
        check_top_n(top_n)
        request = EncodedRequest.from_arguments(
            query, candidates, position, top_k, half_matrix, exact, cut, model or self._model
        )
        return ranking_in(
            await self._call(inference(request, request_id), timeout), candidates, top_n
        )

    async def model_info(self) -> ModelInfo:
        """The served model's name, format and cascade. It fails unless a server is ready."""
        return self._own(await self.models())

    async def models(self) -> dict[str, ModelInfo]:
        """See `Client.models`."""
        return models_in(await self._call(configuration))

    async def _call(self, send: Send, timeout: float | None = None) -> Any:
        check_timeout(timeout)
        failures = Failures(self._rotation)
        for attempt in self._rotation.attempts(timeout):
            await asyncio.sleep(attempt.pause)
            with failures.retried(attempt), typed_errors(self._urls[attempt.server]):
                return await send(self._servers[attempt.server], attempt.timeout, self._headers)
        raise failures.error()

    async def close(self) -> None:
        for server in self._servers:
            await server.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _checked_urls(given: str | Sequence[str]) -> list[str]:
    urls = [url.strip() for url in (given.split(",") if isinstance(given, str) else given)]
    for url in urls or [""]:
        if not url or url.startswith(("http://", "https://", "grpc://")):
            raise ServerError(
                f"give each gRPC address as HOST:PORT, such as {DEFAULT_URL}, not '{url}'"
            )
    return urls
