"""What each API's own clients send and need, against a live server of a plain cross-encoder."""

import json
import re

import httpx
import pytest
from transformers import AutoTokenizer

from h2ce import Cut
from h2ce.api.target import Target
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.request import EncodedRequest
from h2ce.serve.address import Address
from tests import reference
from tests.support import SAME, rest_command, serve_command

SHORT, LONG = "good bar on the corner", "cafe " + "street 7 " * 200 + "pharmacy"


@pytest.fixture(scope="module")
def api(tiny_backbone, tmp_path_factory):
    export(
        load_model(tiny_backbone, "text"),
        folder := tmp_path_factory.mktemp("text"),
        Target.chosen("torch"),
    )
    port = Address.on_free_ports().http_port
    with (
        serve_command(folder, [f"--rest-port={port}"]),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        yield http


def logit(api, text, query="best cafe", **options):
    body = {"query": query, "documents": [text], "use_activation": False} | options
    return api.post("/rerank", json=body).raise_for_status().json()["results"][0]["relevance_score"]


@pytest.mark.parametrize("key", ["texts", "documents", "candidates"])
def test_every_number_is_short_enough_for_opensearch_and_scores_still_fall(api, key):
    texts = [f"bar {number // 2}" for number in range(300)]
    answer = api.post("/rerank", json={"query": "bar", key: texts})
    numbers = []
    parsed = json.loads(answer.text, parse_float=lambda text: numbers.append(text) or float(text))
    assert max(map(len, numbers)) <= 18
    scores = [
        r.get("score") or r["relevance_score"]
        for r in (parsed if key == "texts" else parsed["results"])
    ]
    assert scores == sorted(set(scores), reverse=True)


def test_info_has_what_dify_reads(api):
    info = api.get("/info").json()
    assert (list(info["model_type"]), info["max_input_length"]) == (["reranker"], 256)
    assert (info["max_client_batch_size"], info["model_dtype"]) == (1024, "float32")


@pytest.mark.parametrize("query", ["best cafe", LONG[:700]], ids=["short", "long"])
def test_left_truncation_is_that_of_transformers(api, tiny_backbone, query):
    tokenizer = AutoTokenizer.from_pretrained(tiny_backbone, truncation_side="left")
    ids = tokenizer([query], [LONG], truncation=True, max_length=256, return_tensors="pt")
    expected = pytest.approx(reference.classifier_of(tiny_backbone)(**ids).logits.item(), abs=SAME)
    assert logit(api, LONG, query) != expected
    assert logit(api, LONG, query, truncation_side="left") == expected
    body = {"query": query, "texts": [LONG], "raw_scores": True, "truncation_direction": "Left"}
    assert api.post("/rerank", json=body | {"truncate": False}).json()[0]["score"] == expected


def test_max_tokens_per_doc_keeps_just_so_many(api):
    words = ["cafe", "bar", "best", "walk", "short", "good"]  # A token each.
    assert logit(api, " ".join(words), max_tokens_per_doc=4) == logit(api, " ".join(words[:4]))
    from_left = {"max_tokens_per_doc": 4, "truncation_direction": "Left"}
    assert logit(api, " ".join(words), **from_left) == logit(api, " ".join(words[2:]))
    assert logit(api, SHORT, max_tokens_per_doc=10**12) == logit(api, SHORT)


def test_a_place_keeps_its_numbers_words_under_any_cut(tiny_checkpoint, tiny_reranker):
    place, cut = {"name": "cafe bar best walk", "distance_km": 0.5}, Cut(2, from_start=True)
    tokenize = load_model(tiny_checkpoint).tokenizer
    cut_down, typed_so = (
        tokenize(EncodedRequest.from_arguments("bar", [each], cut=own))
        for each, own in ((place, cut), (place | {"name": "best walk"}, None))
    )
    assert cut_down.sequences.token_ids.tolist() == typed_so.sequences.token_ids.tolist()
    assert tiny_reranker.rerank("bar", [place], cut=cut)[0].truncated


@pytest.mark.parametrize(
    "option",
    [
        {"truncate_prompt_tokens": 8},
        {"max_tokens_per_query": 8},
        {"instruction": "Prefer bars"},
        {"max_chunks_per_doc": 10},
        {"truncation_direction": "Middle"},
    ],
)
def test_an_option_that_is_not_obeyed_is_refused_by_name(api, option):
    answer = api.post("/v1/rerank", json={"query": "bar", "documents": [LONG]} | option)
    assert answer.status_code == 400
    assert next(iter(option)) in answer.json()["message"]


def test_one_that_would_change_nothing_is_not(api):
    harmless = {"truncate_prompt_tokens": -1, "max_chunks_per_doc": 10, "max_tokens_per_query": 0}
    assert logit(api, SHORT, **harmless) == logit(api, SHORT)


def test_vllms_clients_get_each_document_and_the_prompts_tokens(api):
    body = {"query": "bar", "documents": [SHORT]}
    answer = api.post("/v1/rerank", json=body).json()
    assert answer["results"][0]["document"] == {"text": SHORT}
    assert answer["usage"]["prompt_tokens"] == answer["usage"]["total_tokens"] > 0
    assert (
        "document"
        not in api.post("/rerank", json=body | {"return_documents": False}).json()["results"][0]
    )


def test_a_number_out_of_range_names_its_candidate_and_field(tiny_server):
    with rest_command(tiny_server.grpc_url) as url:
        for key in ("documents", "candidates"):
            body = f'{{"query": "bar", "{key}": ["Sol", {{"name": "Vela", "rating": 1e999}}]}}'
            answer = httpx.post(f"{url}/rerank", content=body, trust_env=False)
            assert answer.status_code == 400
            assert re.search(r"candidate 1: `rating`.*finite", answer.text)
