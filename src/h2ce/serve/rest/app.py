"""The routes. msgspec reads and writes the bodies, which keeps this layer's time small."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from http import HTTPStatus
from importlib.metadata import version
from threading import Event
from typing import Any
from urllib.parse import quote

import msgspec
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from h2ce.api.contract import chosen_model
from h2ce.api.errors import (
    DeadlineExceededError,
    H2ceError,
    InvalidRequestError,
    OverloadedError,
    UnavailableError,
    UnknownModelError,
)
from h2ce.api.key import key_bytes
from h2ce.client.grpc import AsyncClient
from h2ce.fields.position import origin_in
from h2ce.pipeline.model_info import ModelInfo
from h2ce.serve.log import without_message
from h2ce.serve.rest.connections import HAS_KEY
from h2ce.serve.rest.dialects import DIALECT_WITH_KEY, Body, CohereBody, OwnBody, TeiBody
from h2ce.serve.rest.documents import decode_object
from h2ce.serve.rest.info import tei_info
from h2ce.serve.rest.observing import REQUEST_ID, Observed
from h2ce.serve.rest.openapi import describe_operation, with_components
from h2ce.serve.rest.settings import Settings
from h2ce.terminal.progress import console

ROUTES: dict[str, Sequence[type[Body]]] = {
    "/rerank": (TeiBody, CohereBody, OwnBody),
    "/v1/rerank": (CohereBody, OwnBody),
    "/v2/rerank": (CohereBody,),
}
"""Until a body shows its dialect, errors take the shape of the route's first."""
# In our own words, since those of the client name the servers behind us.
_FAILURES: dict[type[H2ceError], tuple[HTTPStatus, str]] = {
    OverloadedError: (HTTPStatus.TOO_MANY_REQUESTS, "overloaded; try again shortly"),
    UnavailableError: (HTTPStatus.SERVICE_UNAVAILABLE, "the model is not being served just now"),
    DeadlineExceededError: (HTTPStatus.GATEWAY_TIMEOUT, "the model did not answer in time"),
}
_OTHER_FAILURE = HTTPStatus.INTERNAL_SERVER_ERROR, "the model failed; the server's log says why"
_HEADERS_OF = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}
_SECONDS_TO_TRUST_INFO = 5


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Api:
    def __init__(self, client: AsyncClient, settings: Settings, serving: Event) -> None:
        self._client, self._settings, self._serving = client, settings, serving
        self._info: tuple[float, dict[str, ModelInfo]] = -math.inf, {}
        self.registry = CollectorRegistry()

    async def rerank(self, request: Request) -> Response:
        dialects = ROUTES[request.scope["route"].path]
        dialect = dialects[0]
        try:
            self._check_key(request)
            fields = _decoded(await self._body(request))
            dialect = _dialect_of(fields, dialects)
            answer = self._answer(fields, dialect, request.scope[REQUEST_ID])
            return await _unless_caller_leaves(request, answer)
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.REQUEST_TIMEOUT)
        except (_RefusedError, H2ceError) as error:
            return _failure(request, dialect, error)
        except Exception as error:
            return _failure(request, dialect, H2ceError(without_message(error)))

    async def info(self, request: Request, model: str | None = None) -> Response:
        try:
            self._check_key(request)
            served = list(models := await self._models())
            name = chosen_model(model, served)
        except (_RefusedError, H2ceError) as error:
            return _failure(request, TeiBody, error)
        return _json(tei_info(name, models[name], served))

    async def ready(self) -> Response:
        with suppress(H2ceError):
            if self._serving.is_set() and await self._client.model_info():
                return _json({"status": "ready"})
        return _json({"status": "unavailable"}, HTTPStatus.SERVICE_UNAVAILABLE)

    async def live(self) -> Response:
        return _json({"status": "live"})

    async def metrics(self, request: Request) -> Response:
        try:
            self._check_key(request)
        except _RefusedError as refusal:
            return _failure(request, TeiBody, refusal)
        return Response(generate_latest(self.registry), media_type=CONTENT_TYPE_LATEST)

    async def _answer(self, fields: dict[str, Any], dialect: type[Body], id: str) -> Response:
        try:
            body = msgspec.convert(fields, dialect)
        except msgspec.ValidationError as error:
            raise InvalidRequestError(str(error)) from None
        models = await self._models()
        info = models[name := chosen_model(body.model, list(models))]
        options: dict[str, Any] = {
            "top_k": self._settings.top_k,
            "exact": self._settings.exact,
            "request_id": id,
            "model": name if len(models) > 1 else None,
            "cut": body.cut(info),
        }
        options |= {key: value for key, value in body.choices().items() if value is not None}
        candidates = body.candidates_for(info.format)
        position = origin_in(fields, body.query) if body.position is None else body.position
        ranking = await self._client.rerank(body.query, candidates, position, **options)
        response = _json(body.answer(ranking, name if len(models) > 1 else info.model))
        response.headers["x-h2ce-model"] = quote(ranking.model, safe="@/")
        if ranking.degraded:
            response.headers["x-h2ce-degraded"] = "true"
        return response

    async def _models(self) -> dict[str, ModelInfo]:
        """Asked again now and then, since a remote server may be given another model."""
        asked_at, info = self._info
        if not info or time.monotonic() > asked_at + _SECONDS_TO_TRUST_INFO:
            self._info = time.monotonic(), (info := await self._client.models())
        return info

    def _check_key(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        key = self._settings.api_key
        if key and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(given.strip().encode("latin-1"), key_bytes(key))
        ):
            raise _RefusedError(
                HTTPStatus.UNAUTHORIZED, "send the key as `Authorization: Bearer KEY`"
            )
        request.scope[HAS_KEY] = True

    async def _body(self, request: Request) -> bytearray:
        limit, body = self._settings.max_body_bytes, bytearray()
        if int(request.headers.get("content-length", 0)) <= limit:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    break
            else:
                return body
        raise _RefusedError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is past the limit of {limit:,} bytes"
        )


def create_app(client: AsyncClient, settings: Settings, serving: Event) -> ASGIApp:
    api = _Api(client, settings, serving)
    silent: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)
    app = FastAPI(title="h2ce", version=version("h2ce"), redoc_url=None, telemetry=silent)
    for path, dialects in ROUTES.items():
        operation = describe_operation(dialects, needs_key=bool(settings.api_key))
        app.post(path, openapi_extra=operation)(api.rerank)
    app.get("/info", summary="A model, as text-embeddings-inference describes one")(api.info)
    app.get("/health", summary="200 if it can rank, and otherwise 503")(api.ready)
    app.get("/health/live", summary="200 for as long as this process runs")(api.live)
    app.get("/metrics", summary="For Prometheus", response_class=Response)(api.metrics)
    app.openapi_schema = with_components(app.openapi())
    return Observed(app, api.registry)


def _failure(request: Request, dialect: type[Body], error: _RefusedError | H2ceError) -> Response:
    match error:
        case _RefusedError():
            status, message = error.status, str(error)
        case UnknownModelError():
            status, message = HTTPStatus.NOT_FOUND, str(error)
        case InvalidRequestError():
            status, message = HTTPStatus.BAD_REQUEST, str(error)
        case _:
            status, message = _FAILURES.get(type(error), _OTHER_FAILURE)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        console.print(f"h2ce: [request {request.scope[REQUEST_ID]!r}] {error}")
    return _json(dialect.error(status, message), status)


def _decoded(body: bytearray) -> dict[str, Any]:
    try:
        return decode_object(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequestError(f"the body must be a JSON object, in UTF-8: {error}") from None


def _dialect_of(fields: dict[str, Any], spoken: Sequence[type[Body]]) -> type[Body]:
    keys = [key for key, dialect in DIALECT_WITH_KEY.items() if dialect in spoken]
    given = [key for key in keys if fields.get(key) is not None]
    if len(given) != 1:
        raise InvalidRequestError(f"the body needs one list of candidates: `{'` or `'.join(keys)}`")
    return DIALECT_WITH_KEY[given[0]]


async def _unless_caller_leaves[Answer](request: Request, work: Awaitable[Answer]) -> Answer:
    """Cancelling the gRPC call lets the server drop the request."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())  # After the body, all that is left to come.
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _json(content: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(
        msgspec.json.encode(content), status, _HEADERS_OF.get(status), "application/json"
    )
