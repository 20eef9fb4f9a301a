"""gRPC clients for the `rerank` ensemble."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from h2ce.arrays import Tensors
from h2ce.errors import (
    DeadlineExceededError,
    InvalidRequestError,
    ServerError,
    UnavailableError,
)
from h2ce.request import Candidate, EncodedRequest, PositionLike
from h2ce.result import Ranking
from h2ce.triton.contract import ENSEMBLE, RANKED

DEFAULT_URL = "127.0.0.1:8001"
DEFAULT_TIMEOUT_SECONDS = 300.0
"""Long enough for the largest request on a small CPU. A search service should set its own."""


class Client:
    """One connection, which threads may share."""

    def __init__(
        self, url: str = DEFAULT_URL, timeout: float | None = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        self._url, self._timeout = _checked_url(url), timeout
        self._triton = triton.InferenceServerClient(url)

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
        with typed_errors(self._url):
            answer = self._triton.infer(
                ENSEMBLE, triton_inputs(request.to_tensors()), client_timeout=self._timeout
            )
        return _ranking(answer, candidates)

    def close(self) -> None:
        self._triton.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """One connection, which the tasks of one event loop may share."""

    def __init__(
        self, url: str = DEFAULT_URL, timeout: float | None = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        self._url, self._timeout = _checked_url(url), timeout

    @cached_property
    def _triton(self) -> Any:
        """Made on first use: a channel binds to an event loop, and none may be running yet."""
        return triton_aio.InferenceServerClient(self._url)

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
        with typed_errors(self._url):
            answer = await self._triton.infer(
                ENSEMBLE, triton_inputs(request.to_tensors()), client_timeout=self._timeout
            )
        return _ranking(answer, candidates)

    async def close(self) -> None:
        await self._triton.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _checked_url(url: str) -> str:
    if url.startswith(("http://", "https://", "grpc://")):
        raise ServerError(f"give the gRPC address as HOST:PORT, such as {DEFAULT_URL}, not {url}")
    return url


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
        match error.status():
            case "StatusCode.INVALID_ARGUMENT":
                raise InvalidRequestError(message) from None
            case "StatusCode.UNAVAILABLE":
                raise UnavailableError(f"the server at {url} is unavailable: {message}") from None
            case "StatusCode.DEADLINE_EXCEEDED":
                raise DeadlineExceededError(f"the server at {url} did not answer in time") from None
        raise ServerError(f"the server at {url} failed: {message}") from None
