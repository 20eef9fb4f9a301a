"""The HTTP rerank API, in front of a live Triton."""

import json
import re
import signal
import socket
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection

import cohere
import httpx
import jsonschema
import pytest

from h2ce import AsyncClient, InvalidRequestError, ServerError
from h2ce.pipeline.formats.schema import load_format
from h2ce.serve.address import Address, listening_socket
from h2ce.serve.rest.connections import MOST_CONNECTIONS, PATIENCE_SECONDS
from h2ce.serve.rest.dialects import TeiBody
from h2ce.serve.rest.documents import as_candidates
from h2ce.serve.rest.server import running_api
from h2ce.serve.rest.settings import Settings
from tests.places import invented_places
from tests.sabotage import Sabotage
from tests.support import SAME, h2ce, rest_command, serve_command, wait_until

KEY = "open-sesame"
# Nothing listens at the proxy, so a client that went through it would fail.
ENVIRONMENT = {
    "H2CE_API_KEY": KEY,
    "no_proxy": "",
    "https_proxy": f"http://{Address.on_free_ports().grpc_url}",
}
QUERY = "nearest cafe; Position: 48.1, 11.5"
PLACES = [*invented_places(11), {"name": "Sol", "lat": 48.101, "lon": 11.5}, "{Curly} Bar"]
STRINGS = [place if isinstance(place, str) else json.dumps(place) for place in PLACES]
BODIES = {
    "/rerank": [{"texts": STRINGS}, {"documents": STRINGS}, {"candidates": PLACES}],
    "/v1/rerank": [{"documents": PLACES}, {"documents": [{"text": each} for each in STRINGS]}],
    "/v2/rerank": [{"documents": STRINGS, "model": "any", "top_k": 2, "top_n": None}],
}


@pytest.fixture(scope="module")
def api(tiny_server):
    with (
        rest_command(tiny_server.grpc_url, "--max-body-bytes=200000", **ENVIRONMENT) as url,
        httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False
        ) as http,
    ):
        yield http


@pytest.fixture(scope="module")
def expected(tiny_client):
    return tiny_client.rerank("nearest cafe", PLACES, (48.1, 11.5))


@pytest.mark.parametrize(("path", "body"), [(p, b) for p, each in BODIES.items() for b in each])
def test_each_dialect_gives_the_grpc_ranking_as_its_schema_says(api, expected, path, body):
    body = body | {"query": QUERY, "unknown": 1}
    answer = api.post(path, json=body).raise_for_status().json()
    results = answer if "texts" in body else answer["results"]
    assert [each["index"] for each in results] == expected.order
    scores = [each.get("relevance_score") or each["score"] for each in results]
    assert scores == pytest.approx([each.score for each in expected], abs=SAME)

    document = api.get("/openapi.json").json()
    operation = document["paths"][path]["post"]
    for instance, part in (
        (body, operation["requestBody"]),
        (answer, operation["responses"]["200"]),
    ):
        jsonschema.validate(instance, part["content"]["application/json"]["schema"] | document)


@pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])
def test_the_cohere_sdk(api, expected, version):
    def rerank(key, **options):
        client = version(
            key, base_url=str(api.base_url), httpx_client=httpx.Client(trust_env=False)
        )
        return client.rerank(model="h2ce", query=QUERY, **{"documents": STRINGS} | options)

    assert [each.index for each in rerank(KEY, top_n=3).results] == expected.order[:3]
    if version is cohere.Client:
        [best, *_] = rerank(KEY, return_documents=True).results
        assert best.document.text == STRINGS[best.index]
    with pytest.raises(cohere.UnauthorizedError):
        rerank("wrong")
    with pytest.raises(cohere.BadRequestError, match="candidate 1: `rating`"):
        rerank(KEY, documents=["Sol", '{"rating": 9}'])


def test_each_dialects_options(api, expected):
    body = {"query": "nearest cafe", "position": {"lat": 48.1, "lon": 11.5}}
    tei = api.post(
        "/rerank", json=body | {"texts": STRINGS, "raw_scores": True, "return_text": True}
    )
    logits = sorted((each.pointwise for each in expected), reverse=True)
    assert [each["score"] for each in tei.json()] == pytest.approx(logits, abs=SAME)
    assert [each["text"] for each in tei.json()] == [STRINGS[index] for index in expected.order]

    jina = api.post("/v1/rerank", json=body | {"documents": STRINGS, "top_n": 99}).json()
    assert jina["model"].startswith("tiny-checkpoint")
    assert jina["usage"]["total_tokens"] == expected.tokens

    own = api.post("/rerank", json=body | {"candidates": PLACES, "id": 7, "top_k": 3}).json()
    assert (own["id"], len(own["preferences"])) == (7, 3)
    assert api.post("/rerank", json={"query": "bar", "texts": []}).json() == []


def test_text_and_the_fields_beside_it_both_count():
    documents = [{"text": "Sol", "lat": 1, "lon": 2}, {"text": '{"name": "Sol"}', "rating": 4}]
    first, second = as_candidates(documents, load_format("h2ce"))
    read = load_format("h2ce").reader()
    assert read(first) == {"name": "Sol", "lat": 1, "lon": 2}
    assert read(second) == {"name": "Sol", "rating": 4}


def test_a_model_that_reads_text_alone_gets_json_as_text():
    documents = ['{"name": "Sol"}', {"title": "Alien", "year": 1979}]
    candidates = as_candidates(documents, load_format("text"), rank_fields=["title", "year"])
    assert candidates == ['{"name": "Sol"}', {"text": "Alien\n1979"}]


@pytest.mark.parametrize(
    ("content", "status", "key", "cause"),
    [
        (b'{"query": "bar", "texts": [', 400, "error", "must be a JSON object"),
        (b'{"query": "\xff", "texts": []}', 400, "error", "UTF-8"),
        (rb'{"query": "\ud83d", "texts": []}', 400, "error", "must be a JSON object"),
        (b'{"query": "bar", "x":' + b"[" * 99_999, 400, "error", "must be a JSON object"),
        (b'{"query": "bar"}', 400, "error", "`texts` or `documents` or `candidates`"),
        (b'{"query": "bar", "texts": ["a", 1]}', 400, "error", "texts[1]"),
        (b'{"query": "bar", "documents": [], "top_n": -1}', 400, "message", "top_n"),
        (rb'{"query": "bar", "documents": ["{\"name\": \"So"]}', 400, "detail", "candidate 0"),
        (b'{"query": "bar", "candidates": [], "top_k": 41}', 400, "error", "from 0 to 40"),
        (b" " * 200_001, 413, "error", "limit of 200,000 bytes"),
        ([b" " * 100_001] * 2, 413, "error", "limit of 200,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_its_dialects_error(api, content, status, key, cause):
    answer = api.post("/rerank", content=content if isinstance(content, bytes) else iter(content))
    assert answer.status_code == status
    assert cause in answer.json()[key]


def test_the_key_guards_ranking_but_not_health(api):
    for header in ("", f"Basic {KEY}", f"Bearer {KEY}x", "Bearer é".encode()):
        assert api.post("/v2/rerank", headers={"Authorization": header}).status_code == 401
    for path in ("/health", "/health/live", "/docs"):
        assert api.get(path, headers={"Authorization": ""}).status_code == 200
    assert "set H2CE_API_KEY" in h2ce("rest", "--host=0.0.0.0").stderr


def test_an_id_is_returned_or_made_and_requests_are_counted_by_route_and_status(api):
    def counts():
        lines = re.findall(r"h2ce_http_requests_total(\S+) (\S+)", api.get("/metrics").text)
        return Counter({labels: float(count) for labels, count in lines})

    before, body = counts(), {"query": "bar", "texts": ["Sol"]}
    answers = [
        api.post("/rerank", json=body, headers={"X-Request-Id": "mine"}),
        api.post("/rerank", json=body, headers={"X-Request-Id": "x" * 200}),
        api.post("/v2/rerank", json={}),
        api.get("/secret/path"),
        api.get("/metrics", headers={"Authorization": ""}),
    ]
    mine, *made = (each.headers["x-request-id"] for each in answers)
    assert (mine, [len(each) for each in set(made)]) == ("mine", [32] * 4)
    assert counts() - before == {
        '{route="/rerank",status="200"}': 2,
        '{route="/v2/rerank",status="400"}': 1,
        '{route="other",status="404"}': 1,
        '{route="/metrics",status="401"}': 1,
        '{route="/metrics",status="200"}': 1,
    }


@pytest.mark.parametrize(
    ("documents", "names", "cause"),
    [
        ([{"a": "x" * 100_000}], 10_000, "`rank_fields` is past the limit of 256"),
        ([{"a": "x" * 1_000_000}], 256, "candidate 0 has 256,000,000 bytes, past the limit"),
        ([{"a": "x" * 500}] * 1024, 256, "the candidate list has .* past the limit"),
        ([{"a": "x"}] * 500_000, 256, "500,000 candidates are past the limit"),
    ],
    ids=["names", "one", "all", "count"],
)
def test_limits_apply_to_what_a_body_expands_to_before_it_does(documents, names, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequestError, match=cause):
            as_candidates(documents, load_format("text"), ["a"] * names)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_idle_and_slow_connections_keep_no_one_out_and_are_closed(api):
    def connect(sent=b""):
        connection = stack.enter_context(
            socket.create_connection((api.base_url.host, api.base_url.port))
        )
        connection.sendall(sent)
        connection.setblocking(False)
        return connection

    def is_closed(connection):
        try:
            return not connection.recv(2**16)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def all_are_closed():
        for connection in slow:
            with suppress(OSError):
                connection.send(b"1")
        return all(map(is_closed, idle + slow))

    head = b"POST /rerank HTTP/1.1\r\nHost: h\r\n"
    head += b"Authorization: Bearer %s\r\nContent-Length: " % KEY.encode()
    body = b'{"query": "bar", "texts": []}'
    with ExitStack() as stack:
        idle = [connect() for _ in range(MOST_CONNECTIONS)]
        idle.append(connect(b"GET /health/live HTTP/1.1\r\nHost: h\r\n\r\n"))
        slow = [connect(b"GET /"), connect(head + b"99999\r\n\r\n")]
        keyed = connect(head + b"%d\r\n\r\n%s" % (len(body), body))
        assert api.post("/rerank", content=body).status_code == 200
        wait_until(lambda: is_closed(idle[0]))  # It made room, and did not time out.
        assert not is_closed(idle[-2])
        wait_until(all_are_closed, seconds=3 * PATIENCE_SECONDS)
        time.sleep(1)
        assert keyed.recv(2**16).startswith(b"HTTP/1.1 200")
        assert not is_closed(keyed)


@pytest.mark.parametrize("cut", [10, 150, -5])
def test_an_offer_to_upgrade_is_declined_however_the_request_is_cut_up(api, cut):
    body = b'{"query": "bar", "texts": ["Sol"]}'
    head = (
        f"POST /rerank HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {KEY}\r\nUpgrade: h2c\r\n"
        "Connection: Upgrade, HTTP2-Settings\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    sent = b"%s%x\r\n%s\r\n0\r\n\r\n" % (head.encode(), len(body), body) * 2
    with socket.create_connection((api.base_url.host, api.base_url.port), 30) as connection:
        for part in (sent[:cut], sent[cut:]):
            connection.sendall(part)
            time.sleep(0.05)
        received = b""
        while received.count(b"}]") < 2:
            received += connection.recv(2**16) or pytest.fail(str(received))
    assert received.count(b"HTTP/1.1 200") == 2


@contextmanager
def api_in_process(url):
    settings = Settings("127.0.0.1", Address.on_free_ports().http_port)
    with (
        running_api(AsyncClient(url), settings, patience=0.5) as api,
        closing(HTTPConnection(settings.host, settings.port, timeout=30)) as connection,
    ):
        api.open()
        yield api, connection


def ask(connection):
    connection.request("POST", "/rerank", b'{"query": "quagga", "texts": ["Sol"]}')
    (answer := connection.getresponse()).read()
    return answer.status, answer.will_close


def test_a_busy_connection_ages_out_with_no_request_lost(tiny_server, monkeypatch):
    monkeypatch.setattr("h2ce.serve.rest.server.MAX_AGE_SECONDS", 3)
    with api_in_process(tiny_server.grpc_url) as (_, connection):
        assert ask(connection) == (200, False)
        time.sleep(3)
        assert [ask(connection), ask(connection)] == [(200, True), (200, False)]


def test_a_drain_closes_idle_connections_and_keeps_no_new_one(tiny_server):
    with api_in_process(tiny_server.grpc_url) as (api, connection):
        with socket.create_connection((connection.host, connection.port), 30) as begun:
            begun.sendall(b"GET /health/live HTTP/1.1\r\nHost: h\r\n")
            ask(connection)
            api.drain()
            assert connection.sock.recv(1) == b""
            begun.sendall(b"\r\n")
            assert b"connection: close" in begun.recv(2**16)
        connection.close()
        assert ask(connection) == (200, True)


def test_stopping_says_so_if_a_request_is_left_unanswered():
    """Its Triton takes the connection, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent, ExitStack() as caller:
        stopping = ExitStack()
        _, connection = stopping.enter_context(
            api_in_process(f"127.0.0.1:{silent.getsockname()[1]}")
        )
        waiting = caller.enter_context(closing(HTTPConnection(connection.host, connection.port)))
        waiting.request("POST", "/rerank", b'{"query": "bar", "texts": []}')
        caller.enter_context(silent.accept()[0])
        with pytest.raises(ServerError, match="left unfinished: 1"):
            stopping.close()


def test_a_fault_of_our_own_is_a_500_whose_log_holds_no_query(tiny_server, monkeypatch, capsys):
    monkeypatch.setattr(TeiBody, "candidates_for", lambda body, _: {}[body.query])
    with api_in_process(tiny_server.grpc_url) as (_, connection):
        assert ask(connection) == (500, False)
    assert "KeyError" in (log := capsys.readouterr().err)
    assert "quagga" not in log


def test_answers_are_not_held_back_by_nagles_algorithm():
    with (
        listening_socket("127.0.0.1", 0, "a test") as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_without_triton_it_is_live_but_not_ready():
    with rest_command(Address.on_free_ports().grpc_url, log=(log := [])) as url:
        codes = [httpx.get(url + path).status_code for path in ("/health/live", "/health")]
        answer = httpx.post(f"{url}/rerank", json={"query": "bar", "texts": ["Sol"]})
    [line] = log
    assert re.search(f"{answer.headers['x-request-id']}.*is unavailable", line)
    assert [*codes, answer.status_code] == [200, 503, 503]
    assert answer.json()["error_type"] == "Unhealthy"


def test_beside_triton_it_refuses_overload_and_finishes_on_stop(tiny_repository, tmp_path):
    address, port = Address.on_free_ports(), Address.on_free_ports().http_port
    options = [f"--rest-port={port}", "--max-queued-requests=1"]

    def post(**body):
        url = f"http://127.0.0.1:{port}/rerank"
        return httpx.post(url, json={"query": "bar"} | body, timeout=60)

    engines = Sabotage(tmp_path)
    with serve_command(tiny_repository, options, engines.program, address) as (serve, _):
        first = engines.hold()
        with ThreadPoolExecutor(1) as pool:
            slow = pool.submit(post, candidates=invented_places(20), top_k=20)
            wait_until(lambda: len(engines.calls()) > first)
            refused = post(texts=["Sol"])
            serve.send_signal(signal.SIGTERM)
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").status_code == 503)
            engines.set(turns=None)
            assert len(slow.result().json()["results"]) == 20
        assert serve.wait() == 0
    assert (refused.status_code, refused.json()["error_type"]) == (429, "Overloaded")
