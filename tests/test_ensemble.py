"""The live ensemble, through our clients and through bare Triton protocols."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from h2ce import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InvalidRequestError,
    Reranker,
    UnavailableError,
)
from h2ce.api.limits import MAX_CANDIDATES, MAX_TOP_K
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.request import EncodedRequest
from h2ce.serve.address import Address
from tests.places import invented_places
from tests.support import (
    SAME,
    assert_same_ranking,
    at_once,
    bare_infer,
    logits_of,
    metrics_of,
    published_metrics,
    wait_until,
)


@pytest.fixture(scope="module")
def bare(tiny_server):
    with triton.InferenceServerClient(tiny_server.grpc_url) as client:
        yield client


def test_it_is_an_ensemble_of_five_models(bare):
    config = bare.get_model_config("ensemble").config
    steps = [step.model_name for step in config.ensemble_scheduling.step]
    assert steps == ["tokenize", "pointwise", "pairs", "pairwise", "copeland"]


def test_requests_of_every_size_at_once_equal_the_in_process_results(tiny_client, tiny_reranker):
    requests = [invented_places(count, seed=count) for count in (0, 1, 2, 9, 10, 11, 1000)]
    rankings = at_once(lambda places: tiny_client.rerank("nearest cafe", places), requests)
    for places, ranking in zip(requests, rankings, strict=True):
        assert sorted(ranking.order) == list(range(len(places)))
        assert [result.id for result in ranking] == [places[i]["id"] for i in ranking.order]
        assert_same_ranking(ranking, tiny_reranker.rerank("nearest cafe", places))


def test_concurrent_requests_each_get_their_own_scores(tiny_client):
    def rerank(seed):
        return tiny_client.rerank("best bar", invented_places(1 + seed % 20, seed), top_k=5)

    for seed, ranking in enumerate(at_once(rerank, range(48))):
        assert_same_ranking(ranking, rerank(seed))


@pytest.mark.parametrize("source", ["tiny_checkpoint", "tiny_repository"])
def test_threads_may_share_a_reranker(request, source):
    reranker = Reranker(request.getfixturevalue(source))

    def rerank(seed):
        return reranker.rerank("bar", invented_places(12, seed), top_k=4)

    for seed, ranking in enumerate(at_once(rerank, range(32))):
        assert_same_ranking(ranking, rerank(seed))


def test_the_asyncio_client_gives_the_same(tiny_server, tiny_client):
    requests = [invented_places(12, seed) for seed in range(4)]

    async def rerank_all():
        async with AsyncClient(tiny_server.grpc_url) as client:
            return await asyncio.gather(*(client.rerank("bar", places) for places in requests))

    for places, ranking in zip(requests, asyncio.run(rerank_all()), strict=True):
        assert_same_ranking(ranking, tiny_client.rerank("bar", places))


def test_a_logit_does_not_depend_on_the_other_candidates(tiny_client):
    places = invented_places(100)
    [alone] = logits_of(tiny_client.rerank("bar", places[:1]))
    assert logits_of(tiny_client.rerank("bar", places))[0] == pytest.approx(alone, abs=SAME)


def test_equal_candidates_keep_their_order_and_get_falling_scores(tiny_client):
    ranking = tiny_client.rerank("bar", invented_places(3) * 5)
    for original in range(3):
        copies = [index for index in ranking.order if index % 3 == original]
        assert copies == sorted(copies)
    assert (np.diff([result.score for result in ranking]) < 0).all()


def test_the_largest_legal_request_succeeds(tiny_client):
    places = [place | {"address": "long " * 1200} for place in invented_places(MAX_CANDIDATES)]
    assert len(json.dumps(places)) > 5 * 2**20
    ranking = tiny_client.rerank("bar " * 4096, places, top_k=MAX_TOP_K)
    assert len(ranking) == MAX_CANDIDATES
    assert len(ranking.preferences) == MAX_TOP_K
    assert all(result.truncated for result in ranking)


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (b'{"name": "\xff"}', "candidate 1"),
        (rb'{"name": "\ud83d"}', "candidate 1"),
        (b"Cafe Sol", "candidate 1: JSON is malformed"),
        (b"[1]", "candidate 1: Expected"),
        (b'{"rating": "high"}', r"candidate 1: .*rating"),
        (b'{"rating": 7}', "candidate 1: `rating` must be at most 5"),
        (b'{"lat": 91, "lon": 0}', "candidate 1: `lat` must be from -90 to 90"),
        (b'{"rating": NaN}', "candidate 1"),
        (b'{"distance_km": "inf"}', "candidate 1: `distance_km`: .* not a number"),
        (b'{"categories": [1]}', r"candidate 1: .*categories"),
        (b'{"lat": 9}', "candidate 1: `lat` and `lon`"),
        pytest.param(b'{"x":' + b"[" * 50_000, "candidate 1", id="deep"),
        pytest.param(b'"%s"' % (b"a" * 200_000), "past the limit of 131,072", id="long"),
    ],
)
def test_a_bad_request_names_its_cause_and_harms_no_other(bare, candidate, cause):
    good = [b'"Sol"', b'"Vela"']
    expected = bare_infer(bare, b"bar", good).as_numpy("POINTWISE")
    with ThreadPoolExecutor(3) as pool:
        requests = good, [good[0], candidate], good
        before, bad, after = (pool.submit(bare_infer, bare, b"bar", each) for each in requests)

    with pytest.raises(InferenceServerException, match=cause) as refusal:
        bad.result()
    assert refusal.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert ".py" not in refusal.value.message()
    for answer in (before, after):
        np.testing.assert_allclose(answer.result().as_numpy("POINTWISE"), expected, atol=SAME)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"top_k": MAX_TOP_K + 1}, "top_k must be from 0 to 40"),
        ({"top_k": -1}, "top_k must be from 0 to 40"),
        ({"candidates": ["a"] * (MAX_CANDIDATES + 1)}, "past the limit of 1,024"),
        ({"candidates": "Sol"}, "candidates must be a list"),
        ({"candidates": [{"rating": float("inf")}]}, r"candidate 0: `rating`.*must be finite"),
        ({"candidates": [{"name": b"Sol"}]}, r"candidate 0: `name`.* is not text"),
        ({"candidates": [{"id": "a", "titel": "Sol"}]}, r"\(name, .* such as 'titel'"),
        ({"position": "48"}, "position must hold two numbers"),
        ({"candidates": [{"review_count": -3}]}, "^candidate 0: `review_count` must be at least"),
        ({"position": (0, 200)}, "position: `lon`"),
        ({"query": "\ud83d"}, "query is not valid UTF-8"),
    ],
)
def test_client_and_reranker_refuse_alike(tiny_client, tiny_reranker, arguments, cause):
    for each in (tiny_client, tiny_reranker):
        with pytest.raises(InvalidRequestError, match=cause):
            each.rerank(**{"query": "bar", "candidates": ["Sol"]} | arguments)


def test_failures_to_reach_the_server_are_typed(tiny_server):
    with Client(Address.on_free_ports().grpc_url) as nobody, pytest.raises(UnavailableError):
        nobody.rerank("bar", ["Sol"])
    with Client(tiny_server.grpc_url, timeout=1e-6) as hasty, pytest.raises(DeadlineExceededError):
        hasty.rerank("bar", invented_places(100))


@pytest.mark.parametrize("name", ["ORDER", "POINTWISE", "TRUNCATED"])
def test_one_output_may_be_asked_for_alone(bare, name):
    answer = bare_infer(bare, b"bar", [b'"a"', b'"b"'], outputs=[triton.InferRequestedOutput(name)])
    assert answer.as_numpy(name).shape == (2,)


def test_metrics_count_candidates_tokens_cuts_and_refusals(
    tiny_server, tiny_client, tiny_checkpoint
):
    places = ["Sol", "Vela", "long " * 300]
    tiny_client.rerank("bar", [])  # Metrics follow an answer, so let the last test's arrive.
    before = published_metrics(tiny_server)
    tiny_client.rerank("bar", places)
    with pytest.raises(InvalidRequestError):
        tiny_client.rerank("bar", [{"rating": 9}])
    pair_tokens = 'h2ce_tokens_total{stage="pairwise"}'  # The last to be counted.
    wait_until(lambda: metrics_of(tiny_server)[pair_tokens] > before[pair_tokens])
    after = published_metrics(tiny_server)

    tokens = load_model(tiny_checkpoint).tokenizer(EncodedRequest.from_arguments("bar", places))
    in_pairs = 6 * (6 + len(tokens.pair_query)) + 4 * tokens.pair_sides.lengths.sum()
    rises = (after - before).items()
    assert {name: rise for name, rise in rises if re.match(r"h2ce(?!.*(second|depth))", name)} == {
        "h2ce_candidates_total": 3,
        "h2ce_truncated_candidates_total": 1,
        'h2ce_tokens_total{stage="pointwise"}': tokens.sequences.lengths.sum(),
        'h2ce_tokens_total{stage="pairwise"}': in_pairs,
        'h2ce_refused_requests_total{reason="invalid"}': 1,
    }
    timed = 'nv_inference_compute_infer_summary_us{model="%s",version="1",quantile="0.99"}'
    assert all(after[timed % step] > 0 for step in ("tokenize", "pointwise", "pairwise"))
