"""ModernBERT against transformers, on every engine, on texts far longer than its local window."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from h2ce import Reranker
from h2ce.api.target import TOLERANCE, Target
from h2ce.distill.run import distill
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.layout import Stage
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.run import train
from tests import reference
from tests.places import invented_places
from tests.support import QUICK_DISTILLING, SAME, logits_of
from tests.tiny_models import MODERN_BERT, save_tiny

TEXTS = ["Cafe Sol", "", "good bar on the corner", "a short walk, " * 9, "street cafe 7 " * 200]
BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)


def saved(folder, **settings):
    """With no norm or bias left at its start, where a misplaced one would change nothing."""
    save_tiny(folder, "ModernBertForSequenceClassification", **MODERN_BERT | settings)
    weights = load_file(folder / "model.safetensors")
    moved = {
        name: w + torch.randn_like(w) / (4 if w.ndim == 1 else 8) for name, w in weights.items()
    }
    save_file(moved, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module", params=["cls", "mean"])
def model(request, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("modernbert"), classifier_pooling=request.param)


def assert_scores_as_transformers(reranker, model, tolerance=SAME):
    expected = reference.logits(model, "best cafe", TEXTS, 256)
    assert np.ptp(expected) > 0.2
    assert logits_of(reranker.rerank("best cafe", TEXTS)) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    "settings", [{}, BIASES | {"classifier_activation": "silu"}, {"num_hidden_layers": 4}]
)
def test_in_torch(tmp_path, settings):
    assert_scores_as_transformers(Reranker(saved(tmp_path, **settings), "text"), tmp_path)


def test_a_config_from_transformers_4(tmp_path):
    config = json.loads((path := saved(tmp_path) / "config.json").read_text())
    del config["rope_parameters"], config["layer_types"]
    older = {"global_rope_theta": 300, "local_rope_theta": 20, "global_attn_every_n_layers": 2}
    path.write_text(json.dumps(config | older))
    assert_scores_as_transformers(Reranker(tmp_path, "text"), tmp_path)


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime", "torch"])
def test_exported_for_a_cpu(model, tmp_path, engine):
    export(load_model(model, "text"), tmp_path, Target.chosen(engine))
    assert_scores_as_transformers(Reranker(tmp_path), model)


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_its_fp16_graph_keeps_packed_rows_apart_and_builds(model, tmp_path, monkeypatch):
    loaded, graphs = load_model(model, "text"), tmp_path / "graphs"
    export(loaded, graphs, Target("onnxruntime", "fp16", "cuda"))
    assert_scores_as_transformers(Reranker(graphs, device="cpu"), model, TOLERANCE["fp16"] / 4)

    tensorrt_rtx = pytest.importorskip("tensorrt_rtx")
    from h2ce.export.plan import PlanBuilder
    from tests.fake_gpu import build_without_a_gpu, fused_attention_kernels

    build_without_a_gpu(monkeypatch)
    builder, shape = (
        PlanBuilder(tensorrt_rtx, tmp_path / "t"),
        loaded.layout.row_shape(Stage.POINTWISE),
    )
    builder.build(graphs / "pointwise/1/model.onnx", tmp_path / "plan", shape)
    log = "\n".join(line for _, line in builder.log.lines)
    assert len(fused_attention_kernels(log)) >= MODERN_BERT["num_hidden_layers"]


def test_a_plain_encoder_is_trained_distilled_and_exported(tmp_path, labelled_file, varied_file):
    encoder = save_tiny(tmp_path / "encoder", "ModernBertForMaskedLM", **MODERN_BERT)
    recipe = Recipe(epochs=4, lora_rank=2, head_learning_rate=3e-3, dropout=0)
    start, resources = (
        load_model(encoder, "h2ce", to_train=True),
        Resources(gradient_checkpointing=True),
    )
    train(start, labelled_file, tmp_path / "trained", recipe, resources=resources)
    distill(load_model(tmp_path / "trained"), varied_file, tmp_path / "quick", QUICK_DISTILLING)
    export(load_model(tmp_path / "quick"), tmp_path / "out", Target.chosen("torch"))

    places = [each for each in invented_places(30, 99) if "distance_km" in each]
    ranking = Reranker(tmp_path / "out").rerank("nearest cafe", places, exact=True)
    distances = [each["distance_km"] for each in places]
    assert np.corrcoef(logits_of(ranking), np.log(distances))[0, 1] < -0.7
    assert ranking[0].stage == 2
