"""The live front. The tests hold the engines and give them turns, so that none depends on speed."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from h2ce import Client, InvalidRequestError, OverloadedError, ServerError
from h2ce.api.limits import MAX_QUEUED_REQUESTS, MAX_TOP_K
from h2ce.serve.address import Address
from h2ce.serve.supervisor import MAX_REGION_BYTES, running_server
from tests.places import invented_places
from tests.sabotage import CALLS_FOR_THE_WHOLE_PATH, CALLS_IN_A_CHECK, Sabotage
from tests.support import (
    PROJECT,
    assert_same_ranking,
    at_once,
    bare_infer,
    bare_inputs,
    published_metrics,
    serve_command,
    wait_until,
)

SMALL, LARGE = invented_places(3), invented_places(300)
ENCODED = [json.dumps(place).encode() for place in LARGE]
LONG = [f"{number} " * 200 for number in range(MAX_TOP_K)]
PIECE = 3072
DEPTH, ABANDONED = "h2ce_queue_depth", 'h2ce_abandoned_requests_total{stage="pointwise"}'
PACE = "h2ce_pace_tokens_per_second"
CALLS = 'nv_inference_request_success{model="ensemble",version="1"}'


@pytest.fixture(scope="module")
def running(tiny_repository, tmp_path_factory):
    engines = Sabotage(tmp_path_factory.mktemp("sabotage")).set(patience=600)
    address, port = Address.on_free_ports(), Address.on_free_ports().http_port
    options = [f"--rest-port={port}", "--max-queued-seconds=9999"]
    with ExitStack() as stack:
        command = serve_command(tiny_repository, options, engines.program, address)
        process, url = stack.enter_context(command)
        log = []
        ThreadPoolExecutor(1).submit(log.extend, process.stderr)
        pace = published_metrics(address)[PACE]
        yield SimpleNamespace(
            process=process,
            engines=engines,
            url=url,
            log=log,
            api=f"http://127.0.0.1:{port}",
            infer=f"http://127.0.0.1:{address.http_port}/v2/models/rerank/infer",
            client=stack.enter_context(Client(url, retries=0)),
            bare=stack.enter_context(triton.InferenceServerClient(url)),
            pace_at_start=pace,
            metrics=lambda: published_metrics(address),
        )


@pytest.fixture
def server(running):
    with ThreadPoolExecutor(200) as running.pool:
        yield running
        running.engines.set(turns=None, failures=None, delay=None)
    settle(running)


def settle(server):
    """Metrics follow an answer, and abandoned calls end in their own time."""
    server.client.rerank("bar", [])
    wait_until(lambda: server.metrics()[DEPTH] == 0)


def wait_for_calls(server, count):
    wait_until(lambda: len(server.engines.calls()) >= count)


@pytest.mark.parametrize(("places", "top_k"), [(LARGE, 10), (LONG, MAX_TOP_K)], ids=["N", "K"])
def test_a_small_request_goes_between_the_pieces_of_a_large_one(
    server, tiny_reranker, places, top_k
):
    first = server.engines.hold()
    large = server.pool.submit(server.client.rerank, "bar", places, top_k=top_k)
    wait_for_calls(server, first + 1)
    small = server.pool.submit(server.client.rerank, "bar", SMALL)
    wait_until(lambda: server.metrics()[DEPTH] == 2)
    server.engines.set(turns=first + 7)  # Two of its own, and the pieces that may run beside them.
    assert_same_ranking(small.result(timeout=60), tiny_reranker.rerank("bar", SMALL))
    assert not large.done()

    server.engines.set(turns=None)
    expected = tiny_reranker.rerank("bar", places, top_k=top_k)
    assert_same_ranking(large.result(), expected)
    assert large.result().tokens == expected.tokens
    assert max(tokens for _, tokens in server.engines.calls()[first:]) <= PIECE + 200


def test_fast_engines_take_1000_places_in_one_pass_until_callers_meet(tiny_repository, tmp_path):
    engines, places = Sabotage(tmp_path).set(pace=600_000), invented_places(1000)
    address = Address.on_free_ports()
    with engines.applied(), running_server(tiny_repository, address), Client(address.grpc_url) as c:

        def passes():
            before = len(engines.calls())
            c.rerank("bar", places, top_k=0)
            return len(engines.calls()) - before

        assert passes() == 1
        engines.set(delay=0.5)
        at_once(lambda _: c.rerank("bar", SMALL, top_k=0), range(2))
        engines.set(delay=None)
        assert passes() > 3


def test_a_request_that_is_far_larger_than_its_bytes_suggest_is_held_to_its_guess(server):
    first, wide = len(server.engines.calls()), ["x" * n for n in range(170, 200)]
    tokens = server.client.rerank("bar", wide, top_k=0).tokens
    assert server.engines.calls()[first][1] < 0.5 * tokens


def test_a_usual_request_is_one_call_of_the_ensemble(server):
    before = server.metrics()[CALLS]
    assert server.client.rerank("bar", invented_places(100), top_k=5).tokens > 2 * PIECE
    settle(server)
    wait_until(lambda: server.metrics()[CALLS] >= before + 2)
    assert server.metrics()[CALLS] == before + 2


def test_requests_that_wait_for_an_engine_share_its_next_batch(server, tiny_reranker):
    first, requests = server.engines.hold(), [invented_places(2, seed) for seed in range(5)]
    tokenized = 'nv_inference_request_success{model="tokenize",version="1"}'
    before, rerank = server.metrics()[tokenized], partial(server.client.rerank, "bar", top_k=0)
    calls = [server.pool.submit(rerank, requests[0])]
    wait_for_calls(server, first + 1)
    calls += [server.pool.submit(rerank, places) for places in requests[1:]]
    wait_until(lambda: server.metrics()[tokenized] >= before + 5)
    server.engines.set(turns=None)
    for places, call in zip(requests, calls, strict=True):
        assert_same_ranking(call.result(), tiny_reranker.rerank("bar", places, top_k=0))
    assert len(server.engines.calls()) - first <= 3


def test_text_that_is_read_in_parts_is_still_one_request(server, tiny_reranker):
    """The equal places lie in different parts, and some parts have no key that the format reads."""
    filler, sol = {"notes": "x" * 100_000}, {"name": "Sol"}
    places = [sol | filler, *[filler] * 5, sol, {"name": "Vela " * 20_000}, sol | filler]
    ranking, expected = (each.rerank("bar", places) for each in (server.client, tiny_reranker))
    assert_same_ranking(ranking, expected)
    assert (ranking.order, ranking.tokens) == (expected.order, expected.tokens)

    first = len(server.engines.calls())
    with pytest.raises(InvalidRequestError, match=r"^candidate 9: `rating`"):
        server.client.rerank("bar", [*places, {"rating": 9}])
    with pytest.raises(InvalidRequestError, match="such as 'notes'"):
        server.client.rerank("bar", [filler] * 6)
    assert len(server.engines.calls()) == first


def time_out(server):
    with pytest.raises(InferenceServerException, match="timeout passed") as error:
        bare_infer(server.bare, b"bar", ENCODED, timeout=1_000_000, client_timeout=60)
    assert error.value.status() == "StatusCode.UNAVAILABLE"


def pass_the_grpc_deadline(server):
    with pytest.raises(InferenceServerException, match="Deadline"):
        bare_infer(server.bare, b"bar", ENCODED, client_timeout=1)


def cancel(server):
    call = server.bare.async_infer("rerank", bare_inputs(b"bar", ENCODED), lambda **_: None)
    wait_until(lambda: server.metrics()[DEPTH] == 1)
    call.cancel()


def hang_up_on_the_api(server):
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{server.api}/rerank", json={"query": "bar", "candidates": LARGE}, timeout=2)


@pytest.mark.parametrize("leave", [time_out, pass_the_grpc_deadline, cancel, hang_up_on_the_api])
def test_work_that_no_one_waits_for_stops_at_its_next_piece(server, leave):
    before, first = server.metrics(), server.engines.hold()
    leave(server)
    wait_until(lambda: server.metrics()[ABANDONED] == before[ABANDONED] + 1)
    server.engines.set(turns=None)
    server.client.rerank("bar", LARGE, top_k=0)
    scored = sum(tokens for _, tokens in server.engines.calls()[first:])
    assert 0 < scored - server.client.rerank("bar", LARGE, top_k=0).tokens <= PIECE


def test_a_full_queue_refuses_at_once_and_answers_the_rest(server, tiny_reranker):
    before, extra = server.metrics(), 30
    server.engines.hold()
    with Client(server.client._urls, timeout=None, retries=0) as patient:
        calls = [
            server.pool.submit(patient.rerank, "bar", SMALL)
            for _ in range(MAX_QUEUED_REQUESTS + extra)
        ]
        refused = [each.exception() for each in islice(as_completed(calls, 60), extra)]
        assert Counter(map(type, refused)) == {OverloadedError: extra}
        wait_until(lambda: server.metrics()[DEPTH] == MAX_QUEUED_REQUESTS)
        assert (server.metrics() - before)['h2ce_refused_requests_total{reason="full"}'] == extra
        server.engines.set(turns=None)
        answers = [each.result() for each in calls if not each.exception()]
    assert len(answers) == MAX_QUEUED_REQUESTS
    for answer in answers:
        assert_same_ranking(answer, tiny_reranker.rerank("bar", SMALL))


def test_the_histograms_tell_queueing_from_scoring(server):
    before = server.metrics()
    server.engines.hold()
    usual = invented_places(100)
    calls = [server.pool.submit(server.client.rerank, "bar", usual, top_k=5) for _ in range(2)]
    wait_until(lambda: server.metrics()[DEPTH] == 2)
    server.engines.set(turns=None)
    assert all(each.result() for each in calls)
    wait_until(lambda: (server.metrics() - before)["h2ce_queue_seconds_count"] == 2)
    rise = server.metrics() - before
    assert rise['h2ce_request_seconds_bucket{le="+Inf"}'] == 2
    # One of the two never queued, and the other did for about as long as the first took.
    assert 0.01 < rise["h2ce_queue_seconds_sum"] / rise["h2ce_request_seconds_sum"] < 0.5


def test_an_engine_that_fails_once_is_logged_by_the_requests_id_alone(server):
    server.engines.set(failures=1)
    body, headers = {"query": "quagga", "texts": ["okapi", "Sol"]}, {"x-request-id": "once-cuda"}
    answer = httpx.post(f"{server.api}/rerank", json=body, headers=headers)
    assert (answer.status_code, answer.headers["x-request-id"]) == (200, "once-cuda")
    wait_until(lambda: re.search("'once-cuda'.*the engine broke", "".join(server.log)))
    assert not re.search("quagga|okapi", "".join(server.log))


def test_requests_that_fail_do_not_end_a_server_that_passes_its_check(server):
    before = server.metrics()
    for number in range(4):
        first = len(server.engines.calls())
        server.engines.set(failures=2)
        with pytest.raises(ServerError, match="the pointwise step failed") as error:
            server.client.rerank("bar", SMALL, request_id=f"failed-{number}")
        assert type(error.value) is ServerError
        check = 2 * CALLS_IN_A_CHECK + CALLS_FOR_THE_WHOLE_PATH
        wait_for_calls(server, first + 2 + check)  # It was tried twice first.
    server.engines.set(failures=2)
    with pytest.raises(InferenceServerException, match="step failed"):
        bare_infer(server.bare, b"bar", ENCODED[:3], headers={"x-request-id": "a-header"})
    wait_until(lambda: re.search("'a-header'.*step failed", "".join(server.log)))
    assert re.search("'failed-3'.*step failed", "".join(server.log))
    assert (server.metrics() - before)["h2ce_failed_requests_total"] == 5
    assert len(server.client.rerank("bar", SMALL)) == 3


@pytest.mark.parametrize(
    ("field", "header"), [(b"\xff", b"a"), (b"", b"\xff"), (b"", b'"'), (b"\\u0000", b"")]
)
def test_an_id_that_is_not_text_harms_nothing(server, field, header):
    inputs = b",".join(
        b'{"name": "%s", "shape": [1], "datatype": "BYTES", "data": ["\\"Sol\\""]}' % name
        for name in (b"QUERY", b"CANDIDATES")
    )
    body = b'{"id": "%s", "inputs": [%s]}' % (field, inputs)
    answer = httpx.post(server.infer, content=body, headers={b"x-request-id": header})
    assert answer.status_code in (200, 400)
    assert len(server.client.rerank("bar", SMALL)) == 3


@pytest.mark.parametrize("padding", [0, 100_000], ids=["small", "read in parts"])
def test_an_empty_postgis_point_is_no_position(server, padding):
    others = [{"name": "Vela", "notes": "x" * padding}] * 4
    empty = {"name": "Sol", "geom": "0101000000000000000000F87F000000000000F87F"}
    ranking, expected = (
        server.client.rerank("bar", [*others, sol], (48.1, 11.5))
        for sol in (empty, {"name": "Sol"})
    )
    assert_same_ranking(ranking, expected)


@pytest.mark.parametrize("place", ["admission", "a call", "answering", "tokenize"])
def test_whatever_a_request_raises_fails_it_alone_and_is_not_retried(server, place):
    failed = server.metrics()["h2ce_failed_requests_total"]
    with Client([server.url] * 2) as client, pytest.raises(ServerError, match="log says") as error:
        client.rerank(f"raise in {place}", SMALL, request_id=f"{place}: is not healthy")
    assert type(error.value) is ServerError
    wait_until(lambda: re.search(f"'{place}: .*ZeroDivisionError", "".join(server.log)))
    assert f"raise in {place}" not in "".join(server.log)
    assert len(server.client.rerank("bar", LARGE)) == len(LARGE)
    assert server.metrics()["h2ce_failed_requests_total"] == failed + 1


def test_odd_requests_get_a_ranking_or_are_refused_as_invalid(server, monkeypatch):
    """A short, seeded part of the soak's trial."""
    monkeypatch.syspath_prepend(PROJECT / "benchmarks/soak")
    counts = Counter(import_module("fuzz").outcomes(server.url, server.api, range(800)))
    assert counts.keys() == {"ranked", "refused"}
    assert min(counts.values()) > 200


def test_small_requests_alone_teach_the_pace(server):
    def work_until(is_reached):
        wait_until(
            lambda: server.client.rerank("bar", SMALL) and is_reached(server.metrics()[PACE])
        )

    server.engines.set(delay=0.3)
    work_until(lambda pace: pace < server.pace_at_start / 4)
    slow = server.metrics()[PACE]
    server.engines.set(delay=None)
    work_until(lambda pace: pace > 3 * slow)


def test_an_id_that_is_no_string_gets_our_own_error(server):
    with pytest.raises(InvalidRequestError, match="request_id must be a string, not int"):
        server.client.rerank("bar", SMALL, request_id=42)
    assert server.client.rerank("bar", SMALL, request_id="\ud83d\0")
    assert bare_infer(server.bare, b"bar", ENCODED[:2], parameters={"x-request-id": "\0a"})


def test_a_huge_message_is_refused_and_shared_memory_stays_bounded(server):
    with pytest.raises(InferenceServerException, match="past the limit of 131,072"):
        bare_infer(server.bare, b"bar", [b"a" * 20_000_000])
    with pytest.raises(InferenceServerException, match="shared memory"):
        bare_infer(server.bare, b"bar", [b"a" * 200_000_000])
    [triton_process] = psutil.Process(server.process.pid).children()
    regions = {Path(each.path) for each in triton_process.memory_maps() if "/shm/" in each.path}
    assert 20_000_000 < sum(path.stat().st_size for path in regions) < MAX_REGION_BYTES
    assert len(server.client.rerank("bar", SMALL)) == 3
