"""Every request's id, and its count and time by route and status."""

import re
import time
import uuid

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from h2ce.api.limits import LATENCY_BUCKETS

REQUEST_ID = "x-request-id"
_FIT_FOR_A_LOG = re.compile(r"[ -~]{1,128}")


class Observed:
    """Middleware. It leaves the id in the request's scope."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "h2ce_http_requests", "Requests answered", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "h2ce_http_request_seconds",
            "From a request's headers to its answer",
            ["route"],
            registry=registry,
            buckets=LATENCY_BUCKETS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, start = Headers(scope=scope).get(REQUEST_ID, ""), time.monotonic()
        scope[REQUEST_ID] = given if _FIT_FOR_A_LOG.fullmatch(given) else uuid.uuid4().hex

        async def observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[REQUEST_ID] = scope[REQUEST_ID]
                # Never the path as it was sent, of which a caller could make any number.
                route = scope["route"].path if "route" in scope else "other"
                self._requests.labels(route, int(message["status"])).inc()
                self._seconds.labels(route).observe(time.monotonic() - start)
            await send(message)

        await self._app(scope, receive, observe)
