"""More work than a live server can do, and callers who leave."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from h2ce import Client, DeadlineExceededError, InvalidRequestError, OverloadedError
from h2ce.api.limits import MAX_QUEUED_REQUESTS, MAX_TOP_K
from h2ce.serve.address import Address
from h2ce.serve.backlog import LAPSE_SECONDS, Capacity
from h2ce.serve.supervisor import running_server
from tests.places import invented_places
from tests.support import assert_same_ranking, at_once, bare_infer, metrics_of, wait_until

PLACES = invented_places(10)
LONG = [f"{number} " * 200 for number in range(MAX_TOP_K)]
PAIR_TOKENS = 'h2ce_tokens_total{stage="pairwise"}'
PAIRS_SCORED = 'nv_inference_request_success{model="pairwise",version="1"}'


@pytest.fixture(scope="module")
def address(slow_repository):
    with running_server(slow_repository, address := Address.on_free_ports()):
        yield address


def outcome(client, expected):
    try:
        assert_same_ranking(client.rerank("bar", PLACES), expected)
    except (OverloadedError, DeadlineExceededError) as error:
        return type(error)
    return "answered"


def test_most_of_a_burst_is_refused_and_service_comes_back(address, tiny_reranker):
    expected, before = tiny_reranker.rerank("bar", PLACES), metrics_of(address)
    with Client(address.grpc_url, timeout=5, retries=0) as client:
        outcomes = Counter(at_once(lambda _: outcome(client, expected), range(200)))
        refused = (metrics_of(address) - before).items()
        assert sum(n for name, n in refused if "refused" in name) == outcomes[OverloadedError]
        assert outcomes[OverloadedError] >= 200 - MAX_QUEUED_REQUESTS
        assert outcomes["answered"] > 0
        wait_until(lambda: outcome(client, expected) == "answered")


def test_work_whose_grpc_deadline_passed_is_dropped_and_its_room_freed(address):
    def abandon(_):
        with pytest.raises(InferenceServerException, match=r"Deadline|overloaded"):
            bare_infer(
                bare, b"bar", [b'"%s"' % text.encode() for text in LONG[:10]], client_timeout=1
            )

    before = metrics_of(address)
    with triton.InferenceServerClient(address.grpc_url) as bare:
        at_once(abandon, range(40))
    with Client(address.grpc_url, retries=30) as client:
        assert len(client.rerank("bar", PLACES)) == len(PLACES)
    assert (metrics_of(address) - before)[PAIRS_SCORED] <= 6


def test_one_huge_request_fills_the_queue_until_its_caller_leaves(address):
    """It would take half a minute, and is far under the limit by count."""
    time.sleep(LAPSE_SECONDS + 0.5)  # For what other tests abandoned.
    before = metrics_of(address)
    with (
        Client(address.grpc_url, timeout=4, retries=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        huge = pool.submit(client.rerank, "bar", LONG, top_k=MAX_TOP_K)
        wait_until(lambda: metrics_of(address)[PAIR_TOKENS] > before[PAIR_TOKENS])
        with pytest.raises(OverloadedError, match="overloaded"):
            client.rerank("bar", PLACES)
        with pytest.raises(DeadlineExceededError):
            huge.result()
    abandoned = 'h2ce_abandoned_requests_total{stage="pairwise"}'
    wait_until(lambda: metrics_of(address)[abandoned] > before[abandoned], seconds=20)


def test_a_bad_request_is_not_retried(address):
    before = metrics_of(address)
    with Client(address.grpc_url) as client, pytest.raises(InvalidRequestError):
        client.rerank("bar", [{"rating": 9}])
    assert (metrics_of(address) - before)['h2ce_refused_requests_total{reason="invalid"}'] == 1


def test_a_queue_of_one_answers_or_refuses_each_caller(slow_repository, tiny_reranker):
    address, expected = Address.on_free_ports(), tiny_reranker.rerank("bar", PLACES)
    with running_server(slow_repository, address, capacity=Capacity(requests=1)):
        with Client(address.grpc_url, timeout=30, retries=0) as client:
            outcomes = at_once(lambda _: outcome(client, expected), range(20))
            assert set(outcomes) == {"answered", OverloadedError}
            assert outcome(client, expected) == "answered"
        with Client(address.grpc_url, retries=30) as patient:
            assert at_once(lambda _: outcome(patient, expected), range(3)) == ["answered"] * 3
