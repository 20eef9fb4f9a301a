"""Two models in one server: the release's export, and one with a cascade."""

import json
from pathlib import Path

import httpx
import pytest

from h2ce import Client, ModelError, Reranker, ServerError, UnknownModelError
from h2ce.serve.address import Address
from h2ce.serve.lineup import named_folders
from h2ce.serve.supervisor import running_server
from tests.places import invented_places
from tests.support import (
    SAMPLE_REQUEST,
    assert_same_ranking,
    at_once,
    h2ce,
    metrics_of,
    serve_command,
    wait_until,
)

OLD, PLACES = Path(__file__).with_name("version_1") / "repository", invented_places(40)


@pytest.fixture(scope="module")
def server(cascade_repository):
    address, port = Address.on_free_ports(), Address.on_free_ports().http_port
    options = [f"new.b={cascade_repository}", f"--rest-port={port}", "--", "--log-verbose", "0"]
    with (
        serve_command(OLD, options, address=address),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        yield address, http


def test_each_caller_gets_its_own_models_ranking(server, cascade_repository):
    address, _ = server
    old, new = (Reranker(each).rerank("bar", PLACES) for each in (OLD, cascade_repository))
    assert old.order != new.order
    names = [None, "new.b", "repository", "new.b"] * 3
    with Client(address.grpc_url) as client, Client(address.grpc_url, model="new.b") as of_new:
        rankings = at_once(lambda name: client.rerank("bar", PLACES, model=name), names)
        for name, ranking in zip(names, rankings, strict=True):
            assert_same_ranking(ranking, expected := new if name == "new.b" else old)
            assert ranking.model == f"{name or 'repository'}@{expected.model[-12:]}"
        assert old.model[-12:] != new.model[-12:]
        assert_same_ranking(of_new.rerank("bar", PLACES), new)
        assert list(client.models()) == ["repository", "new.b"]
        assert (client.model_info().cascade, bool(of_new.model_info().cascade)) == (None, True)
        with pytest.raises(UnknownModelError, match=r"'newer'; there are repository, new\.b"):
            client.rerank("bar", PLACES, model="newer")
    counted = 'h2ce_candidates_total{model="new.b"}'
    wait_until(lambda: metrics_of(address)[counted] >= 7 * len(PLACES))


@pytest.mark.parametrize("key", ["texts", "documents", "candidates"])
def test_http_chooses_by_model_and_lists_them_in_a_404(server, cascade_repository, key):
    texts = [place["name"] for place in PLACES]

    def post(model):
        return server[1].post("/rerank", json={"query": "bar", key: texts, "model": model})

    for model, folder in ((None, OLD), ("new.b", cascade_repository)):
        answer = (response := post(model)).json()
        assert response.headers["x-h2ce-model"].startswith(f"{model or 'repository'}@")
        results = answer if key == "texts" else answer["results"]
        assert [each["index"] for each in results] == Reranker(folder).rerank("bar", texts).order
    assert (unknown := post("rerank-v3.5")).status_code == 404
    assert "repository, new.b" in unknown.text
    assert server[1].get("/info?model=new.b").json()["served_model_name"] == "new.b"


def test_the_commands_choose_one(server, cascade_repository, tmp_path):
    served = "--url", server[0].grpc_url, "--served-model", "new.b"
    orders = [
        [each["index"] for each in json.loads(done.stdout)["results"]]
        for source in (served, ("--repository", cascade_repository))
        for done in [h2ce("rerank", SAMPLE_REQUEST, "--json", *source)]
    ]
    assert orders[0] == orders[1]
    done = h2ce("bench", SAMPLE_REQUEST, *served, "--mode=single", "--runs=2", "--warm-up=0")
    assert "default" in done.stdout, done.stderr


def test_a_server_with_one_serves_any_name(tiny_client):
    assert (
        tiny_client.rerank("bar", PLACES, model="any").order
        == tiny_client.rerank("bar", PLACES).order
    )


def test_names_come_from_folders_and_none_comes_twice(tmp_path):
    (odd := tmp_path / "lr=0.1").mkdir()
    assert named_folders([str(odd), "b=x/a", "x/a/"]) == {
        "lr=0.1": odd,
        "b": Path("x/a"),
        "a": Path("x/a"),
    }
    with pytest.raises(ModelError, match="two models are called 'a'"):
        named_folders(["x/a", "y/a"])


def test_a_cpus_model_and_a_gpus_are_not_served_together(tiny_repository, tiny_fp16):
    folders = {"a": tiny_repository, "b": tiny_fp16}
    with (
        pytest.raises(ServerError, match="all must be"),
        running_server(folders, Address.on_free_ports()),
    ):
        pass
