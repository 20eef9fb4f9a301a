"""Rerank places by meaning, distance and rating."""

from importlib import import_module
from typing import TYPE_CHECKING

from h2ce.api.errors import (
    AuthenticationError,
    DeadlineExceededError,
    H2ceError,
    InvalidRequestError,
    ModelError,
    OverloadedError,
    ServerError,
    UnavailableError,
    UnknownModelError,
)
from h2ce.api.result import Ranking, Result

if TYPE_CHECKING:
    from h2ce.client.grpc import AsyncClient, Client, Tls
    from h2ce.pipeline.request import Cut, Position
    from h2ce.reranker import Reranker

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "Cut",
    "DeadlineExceededError",
    "H2ceError",
    "InvalidRequestError",
    "ModelError",
    "OverloadedError",
    "Position",
    "Ranking",
    "Reranker",
    "Result",
    "ServerError",
    "Tls",
    "UnavailableError",
    "UnknownModelError",
]

# These load on first use: a client has no tokenizer installed, and an engine needs no gRPC.
_MODULE_OF = {
    "AsyncClient": "h2ce.client.grpc",
    "Client": "h2ce.client.grpc",
    "Cut": "h2ce.pipeline.request",
    "Position": "h2ce.pipeline.request",
    "Reranker": "h2ce.reranker",
    "Tls": "h2ce.client.grpc",
}

if not TYPE_CHECKING:  # A visible __getattr__ would let a misspelt name pass type checks.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'h2ce' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)
