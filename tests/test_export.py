"""Exported repositories: how they are written, moved and refused."""

import json
import shutil
import sys

import numpy as np
import psutil
import pytest
import torch

from h2ce import ModelError, Reranker
from h2ce.api.target import CPU, Target
from h2ce.engines.torch import TorchEngine
from h2ce.export import run
from h2ce.models.checkpoint import load_model
from h2ce.models.scorer import TOKEN_VECTORS
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.serve.lineup import lineup
from tests.places import invented_places
from tests.support import PROJECT, assert_same_ranking, contents, served


@pytest.fixture
def copy(tiny_repository, tmp_path):
    return shutil.copytree(tiny_repository, tmp_path / "a folder; $(moved)")


def test_a_moved_repository_serves(copy, tiny_reranker):
    places = invented_places(12)
    with served(copy) as client:
        assert_same_ranking(client.rerank("bar", places), tiny_reranker.rerank("bar", places))


def test_onnx_runtime_gives_the_same(tiny_checkpoint, tiny_reranker, tmp_path):
    run.export(load_model(tiny_checkpoint), tmp_path, Target.chosen("onnxruntime"))
    places = invented_places(30)
    with served(tmp_path) as client:
        assert_same_ranking(client.rerank("bar", places), tiny_reranker.rerank("bar", places))


def test_token_vectors_are_stored_once_where_stages_share_them(tiny_checkpoint, tmp_path):
    model, places = load_model(tiny_checkpoint), invented_places(12)
    first, second = model.weights.values()
    for has_own in (True, False):
        second[TOKEN_VECTORS] = first[TOKEN_VECTORS] + has_own
        run.export(model, tmp_path, Target.chosen("torch", device="cpu"))
        assert len(list(tmp_path.rglob("token_vectors.npy"))) == 1 + has_own
        engines = {stage: TorchEngine(model.scorer(stage)) for stage in model.weights}
        tokens = model.tokenizer(EncodedRequest.from_arguments("bar", places))
        expected = Pipeline(model.layout, engines)(tokens, Plan()).preferences
        actual = Reranker(tmp_path).rerank("bar", places).preferences
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_second_model_with_the_same_token_vectors_maps_the_first_ones_file(copy, tiny_repository):
    _, second = lineup({"first": tiny_repository, "second": copy})
    engine = second.repository.engine(Stage.POINTWISE, CPU)
    second.repository.check(Stage.POINTWISE, engine)
    mapped = {region.path for region in psutil.Process().memory_maps()}
    assert [
        str(each / "pointwise/1/token_vectors.npy") in mapped for each in (tiny_repository, copy)
    ] == [True, False]


def test_no_file_holds_a_path_of_the_exporting_machine(tiny_repository):
    for path, content in contents(tiny_repository).items():
        for folder in (tiny_repository.parent, PROJECT, sys.prefix):
            assert str(folder).encode() not in content, path


def test_a_missing_or_cut_file_is_named(copy):
    weights = copy / "pairwise/1/model.onnx.data"
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(ModelError, match=r"model\.onnx\.data is damaged"):
        Reranker(copy)
    weights.unlink()
    with pytest.raises(ModelError, match=r"pairwise/1/model\.onnx\.data is missing"), served(copy):
        pass


def test_a_repository_from_a_later_release_says_so(copy):
    manifest = json.loads((copy / "h2ce.json").read_text())
    (copy / "h2ce.json").write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(ModelError, match=r"version 99.*upgrade"):
        Reranker(copy)


def test_a_graph_that_differs_from_the_model_is_never_published(copy, tiny_checkpoint, monkeypatch):
    write_graph, before = run.write_flat_graph, contents(copy)
    wrong = load_model(tiny_checkpoint).scorer(Stage.POINTWISE)
    wrong.head.logit.bias = torch.nn.Parameter(wrong.head.logit.bias + 0.002)
    monkeypatch.setattr(run, "write_flat_graph", lambda _, *rest: write_graph(wrong, *rest))

    with pytest.raises(ModelError, match=r"off by 0\.002"):
        run.export(load_model(tiny_checkpoint), copy)
    assert contents(copy) == before
    assert list(copy.parent.iterdir()) == [copy]


def test_an_export_replaces_an_earlier_one_but_no_other_file(copy, tiny_backbone):
    model = load_model(tiny_backbone, "text")
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(ModelError, match=r"notes\.txt"):
        run.export(model, copy)

    (copy / "notes.txt").unlink()
    run.export(model, copy)
    assert not list(copy.glob("pairwise/1/model.onnx*"))
    assert Reranker(copy).rerank("bar", ["a", "b"]).preferences == ()
