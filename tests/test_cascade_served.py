"""A model with a cascade, through every interface of a live server and on every engine."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from h2ce import AsyncClient, Client, DeadlineExceededError, InvalidRequestError, Reranker
from h2ce.api.target import Target
from h2ce.client.catalogue import rank_all
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.layout import Stage
from h2ce.serve.address import Address
from tests.places import invented_places, varied_requests
from tests.sabotage import Sabotage
from tests.support import (
    SAME,
    assert_same_ranking,
    h2ce,
    metrics_of,
    serve_command,
    served,
    wait_until,
    write_lines,
)

QUERY, PLACES = "nearest bar", invented_places(60, seed=999)


@pytest.fixture(scope="module")
def server(cascade_repository, tmp_path_factory):
    engines = Sabotage(tmp_path_factory.mktemp("sabotage")).set(patience=600)
    address, port = Address.on_free_ports(), Address.on_free_ports().http_port
    options = [f"--rest-port={port}", "--rest-timeout=6"]
    command = serve_command(cascade_repository, options, engines.program, address)
    with command as (_, url), Client(url, retries=0) as client:
        post = partial(httpx.post, f"http://127.0.0.1:{port}/rerank", timeout=60)
        yield SimpleNamespace(engines=engines, address=address, url=url, client=client, post=post)


@pytest.fixture(scope="module")
def in_torch(tiny_cascade):
    return Reranker(tiny_cascade)


def counts(ranking):
    return [[result.stage for result in ranking].count(stage) for stage in range(3)]


@pytest.mark.parametrize("count", [0, 1, 14, 60, 1000])
@pytest.mark.parametrize("asked", [{}, {"top_k": 0}, {"top_k": 25}, {"half_matrix": True}])
def test_the_server_gives_what_the_reranker_does(server, in_torch, count, asked):
    places = invented_places(count, seed=5)
    ranking = server.client.rerank(QUERY, places, **asked)
    assert_same_ranking(ranking, in_torch.rerank(QUERY, places, **asked))
    dropped, _, compared = counts(ranking)
    assert (dropped > 0) == (count >= 60)
    assert compared == (min(count, asked.get("top_k", 10 if asked else 4)) if count > 1 else 0)


def test_exact_is_the_model_without_its_cascade(server, tiny_reranker):
    expected = tiny_reranker.rerank(QUERY, PLACES)
    assert_same_ranking(server.client.rerank(QUERY, PLACES, exact=True), expected)
    body = {"query": QUERY, "documents": PLACES}
    exact, default = (server.post(json=body | more).json() for more in ({"exact": True}, {}))
    assert [each["index"] for each in exact["results"]] == expected.order
    assert [each["index"] for each in default["results"]] == server.client.rerank(
        QUERY, PLACES
    ).order


def test_a_boost_is_added_to_the_logit_through_every_interface(server, in_torch):
    plain = in_torch.rerank(QUERY, PLACES, exact=True)
    best, worst = plain[0], plain[-1]
    places = [dict(place) for place in PLACES]
    places[best.index]["boost"], places[worst.index]["boost"] = -30, 30
    for rerank in server.client.rerank, in_torch.rerank:
        ranking = rerank(QUERY, places)
        assert (ranking[0].index, ranking[-1].index) == (worst.index, best.index)
        assert ranking[0].pointwise == pytest.approx(worst.pointwise + 30, abs=SAME)
    texts = [json.dumps(place) for place in places]
    by_http = server.post(json={"query": QUERY, "texts": texts}).json()
    assert [each["index"] for each in by_http] == ranking.order


@pytest.mark.parametrize("boost", [30.5, -31, 1e300, "high", True, [1, 2]])
def test_a_wrong_boost_is_refused_by_name(server, boost):
    with pytest.raises(InvalidRequestError, match=r"candidate 1: .*`boost`"):
        server.client.rerank(QUERY, ["Luna", {"name": "Sol", "boost": boost}])


def test_a_request_whose_coordinates_go_unused_is_counted(server):
    def count():
        return metrics_of(server.address)["h2ce_requests_without_position_total"]

    places, before = [{"name": "Sol", "lat": 48.1, "lon": 11.5}], count()
    server.client.rerank(QUERY, places, (48.0, 11.5))
    server.client.rerank(QUERY, places)
    wait_until(lambda: count() == before + 1)


def test_top_n_gives_the_first_results(server, in_torch):
    async def awaited(**options):
        async with AsyncClient(server.url) as client:
            return await client.rerank(QUERY, PLACES, **options)

    calls = [partial(each.rerank, QUERY, PLACES) for each in (server.client, in_torch)]
    for rerank in (*calls, lambda **options: asyncio.run(awaited(**options))):
        whole, first = rerank(), rerank(top_n=3, timeout=60)
        assert first.results == whole[:3]
        assert first.preferences == tuple(row[:3] for row in whole.preferences[:3])
        assert len(rerank(top_n=999)) == len(PLACES)
        for wrong in ({"top_n": 0}, {"top_n": 1.5}, {"timeout": 0}, {"timeout": "1"}):
            with pytest.raises(InvalidRequestError, match=next(iter(wrong))):
                rerank(**wrong)


def test_a_call_past_its_own_timeout_fails(server, in_torch):
    with pytest.raises(DeadlineExceededError):
        in_torch.rerank(QUERY, PLACES, timeout=1e-6)
    server.engines.hold()
    with pytest.raises(DeadlineExceededError):
        server.client.rerank(QUERY, PLACES, timeout=0.5)
    server.engines.set(turns=None)
    server.client.rerank(QUERY, PLACES)


def test_a_slow_stage_1_costs_stage_2_and_not_the_answer(server):
    """Stage 1 is held for 2.5 of the 6 seconds, and stage 2 has over twice its tokens."""
    few, first = PLACES[:4], server.engines.hold()
    with ThreadPoolExecutor() as pool:
        by_grpc = pool.submit(server.client.rerank, QUERY, few, timeout=6)
        by_http = pool.submit(server.post, json={"query": QUERY, "candidates": few})
        asked_for = pool.submit(server.client.rerank, QUERY, few, top_k=4, timeout=6)
        wait_until(lambda: metrics_of(server.address)["h2ce_queue_depth"] == 3)
        assert len(server.engines.calls()) <= first + 1
        time.sleep(2.5)
        server.engines.set(turns=None)

    assert by_grpc.result().degraded
    assert_same_ranking(by_grpc.result(), server.client.rerank(QUERY, few, top_k=0))
    assert by_http.result().headers["x-h2ce-degraded"] == "true"
    assert by_http.result().json()["degraded"]
    assert (asked_for.result().degraded, counts(asked_for.result())) == (False, [0, 0, 4])
    assert "x-h2ce-degraded" not in server.post(json={"query": QUERY, "candidates": few}).headers
    wait_until(lambda: metrics_of(server.address)["h2ce_degraded_requests_total"] == 2)


def test_a_slow_screen_gives_its_own_order_and_not_an_error(server):
    """The screen is held for 2 of the 3 seconds, and stage 1 has as much work."""
    first = server.engines.hold()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(server.client.rerank, QUERY, PLACES, timeout=3)
        wait_until(lambda: len(server.engines.calls()) > first)
        time.sleep(2)
        server.engines.set(turns=None)
    hurried, whole = asked.result(), server.client.rerank(QUERY, PLACES)
    assert (hurried.degraded, counts(hurried)) == (True, [60, 0, 0])
    assert set(hurried.order[:12]) == {result.index for result in whole if result.stage}


def test_raw_scores_fall_strictly_for_equal_texts_too(server):
    for key, field in ("texts", "score"), ("documents", "relevance_score"):
        answer = server.post(json={"query": QUERY, key: ["bar"] * 3, "raw_scores": True}).json()
        results = answer if key == "texts" else answer["results"]
        first, second, third = np.float32([each[field] for each in results])
        assert first > second > third > first - SAME


@pytest.mark.parametrize(
    "target",
    [("torch", "fp32", "cpu"), ("onnxruntime", "fp16", "cuda"), ("openvino", "int8", "cpu")],
    ids=" ".join,
)
def test_the_screen_runs_on_other_engines(tiny_cascade, in_torch, varied_file, tmp_path, target):
    calibration = varied_file if "int8" in target else None
    manifest = export(load_model(tiny_cascade), tmp_path, Target(*target), calibration)
    assert list(manifest.parity) == list(Stage)
    with served(tmp_path, device="cpu") as client:
        ranking, expected = client.rerank(QUERY, PLACES), in_torch.rerank(QUERY, PLACES)
    assert counts(ranking)[0] > 30
    assert len({*ranking.order[:10]} & {*expected.order[:10]}) >= 8


def test_a_catalogue_past_the_limit_ranks_alike_in_any_order_of_its_rows(in_torch):
    def by_id(ranking):
        return [(each.id, each.score, each.stage) for each in ranking]

    ask, places = partial(in_torch.rerank, QUERY), invented_places(1025, seed=3)
    places.sort(key=lambda place: place.get("distance_km", 99))
    ranking, within_the_limit = rank_all(ask, places, None), ask(places[:-1])
    assert by_id(ranking) == by_id(rank_all(ask, places[::-1], None))
    assert [places[each.index]["id"] for each in ranking] == [each.id for each in ranking]
    assert ranking.stage_1_order[4:] == ranking.order[4:]

    assert ranking.order[:5] == within_the_limit.order[:5]
    assert counts(ranking) == pytest.approx(counts(within_the_limit), abs=2)
    scores = [[result.score for result in each[:1024]] for each in (ranking, within_the_limit)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_a_fault_in_a_large_catalogue_names_its_row(in_torch):
    places = [*invented_places(1030), {"name": "Sol", "rating": 77}]
    with pytest.raises(InvalidRequestError, match=r"^candidate 1030"):
        rank_all(partial(in_torch.rerank, QUERY), places, None)


def test_evaluate_puts_the_cascade_beside_the_exact_model(server, tiny_checkpoint, tmp_path):
    path = write_lines(tmp_path / "labelled.jsonl", varied_requests(6))
    sources = f"--url={server.url}", f"--model={tiny_checkpoint}"
    with_it, without = (
        json.loads(h2ce("evaluate", path, each, "--json").stdout) for each in sources
    )
    *exact_rows, cascade_row = with_it["tables"][0]["rows"]
    for row, expected in zip(exact_rows, without["tables"][0]["rows"], strict=True):
        assert row["measures"] == pytest.approx(expected["measures"])
    change = cascade_row["measures"]["nDCG@5"] - exact_rows[-1]["measures"]["nDCG@5"]
    assert with_it["cascade"]["change"]["mean"] == pytest.approx(change)
    assert (cascade_row["run"], with_it["cascade"]["contenders"]) == ("cascade", 4)
    assert without["cascade"] is None
    assert "to stage 1, and 4.0 a request" in h2ce("evaluate", path, sources[0], "--details").stdout


def test_bench_keeps_the_papers_protocol_exact_and_adds_the_default(server, tmp_path):
    path = write_lines(tmp_path / "requests.jsonl", [{"query": QUERY, "candidates": PLACES}])
    options = "--mode=single", "--runs=1", "--warm-up=0", f"--json={tmp_path / 'bench.json'}"
    assert h2ce("bench", path, f"--url={server.url}", *options).returncode == 0
    report = json.loads((tmp_path / "bench.json").read_text())
    assert [run["name"] for run in report["runs"]][2:] == ["full matrix", "default"]
    sequences = [each["sequences_in_request"] for each in report["tokens"].values()]
    assert sequences == [60, 90, 60, sum(counts(server.client.rerank(QUERY, PLACES))[1:]), 6]
    stages = [stage for stage, _ in server.engines.calls()][-11:-3]
    assert stages == ["pointwise", *["pointwise", "pairwise"] * 2, *Stage]


def test_the_page_and_the_table_show_where_each_place_left(server, tmp_path):
    path = write_lines(tmp_path / "requests.jsonl", [{"query": QUERY, "candidates": PLACES}])
    done = h2ce(
        "rerank", path, f"--url={server.url}", "--rows=60", "--html", tmp_path / "page.html"
    )
    expected, page = (
        counts(server.client.rerank(QUERY, PLACES)),
        (tmp_path / "page.html").read_text(),
    )
    assert [page.count(f'class="stage stage-{stage}"') for stage in range(3)] == expected
    assert done.stdout.count("screened out") == expected[0]
    assert (
        "screened" not in h2ce("rerank", path, f"--url={server.url}", "--rows=60", "--exact").stdout
    )
