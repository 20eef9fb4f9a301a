"""FP16 in true 16-bit arithmetic, which ONNX Runtime's CPU provider would hide."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from h2ce import ModelError
from h2ce.api.target import Target
from h2ce.engines.torch import TorchEngine
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.arrays import as_tensors, from_tensors
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import TWO_STAGES
from h2ce.pipeline.pack import Rows
from h2ce.pipeline.request import EncodedRequest
from tests import reference
from tests.places import invented_places
from tests.support import FP16, SAME, logits_of, served

EXTREMES = [
    {"name": "Sol"},
    {"name": "Vela", "address": "Long Street " * 200, "review_count": 1_000_000, "rating": 5},
    {"name": "Mar", "distance_km": 20_000, "review_count": 1e300, "rating": 0},
    {"name": "Post", "distance_km": 0, "review_count": 0},
]


@pytest.mark.parametrize(
    ("name", "format"), [(reference.MULTILINGUAL, "poiss"), ("starter", "h2ce")]
)
def test_pretrained_logits_stay_near_fp32(name, format):
    model = load_model(name, format)
    request = EncodedRequest.from_arguments("best cafe near me", EXTREMES + invented_places(20))
    tokens, errors = model.tokenizer(request), []

    def comparing(stage):
        scorer = model.scorer(stage)
        in_fp16 = TorchEngine(scorer.in_precision("fp16"))

        def engine(sequences):
            exact = TorchEngine(scorer)(sequences)
            errors.append(np.abs(in_fp16(sequences) - exact).max())
            return exact

        return engine

    engines = {stage: comparing(stage) for stage in model.layout.stages}
    Pipeline(model.layout, engines)(tokens, Plan.of(model.config.cascade, top_k=4))
    print(f"largest FP16 error of {name}: {max(errors):.4f}")
    assert len(errors) == len(engines)
    assert SAME < np.max(errors) < FP16


def stored_reference(path):
    with np.load(path) as saved:
        return from_tensors(Rows, saved), saved["slots"], saved["logits"]


@pytest.mark.parametrize("stage", TWO_STAGES)
def test_the_graph_in_the_reference_evaluator_stays_near_fp32(tiny_fp16, stage):
    graph = onnx.load(tiny_fp16 / stage / "1/model.onnx")
    rows, slots, exact = stored_reference(tiny_fp16 / stage / "1/reference.npz")
    assert np.abs(rows.numbers).max() == 8

    [logits] = ReferenceEvaluator(graph).run(None, as_tensors(rows))
    assert np.isfinite(logits).all()
    np.testing.assert_allclose(logits.take(slots), exact, atol=FP16)


def loud_model(checkpoint, gain):
    """Its first feed-forward is `gain` times as loud, as a trained model's outliers are."""
    model = load_model(checkpoint)
    for weights in model.weights.values():
        name = "encoder.layers.0.contract.weight"
        weights[name] = weights[name] * gain
    return model


def test_activations_whose_squares_overflow_fp16_are_safe(tiny_checkpoint, tmp_path):
    export(loud_model(tiny_checkpoint, 2000), tmp_path, Target("onnxruntime", "fp16", "cuda"))
    rows, slots, exact = stored_reference(tmp_path / "pointwise/1/reference.npz")
    graph = onnx.load(tmp_path / "pointwise/1/model.onnx")
    [logits] = ReferenceEvaluator(graph).run(None, as_tensors(rows))
    np.testing.assert_allclose(logits.take(slots), exact, atol=FP16)


def test_a_model_that_overflows_fp16_is_refused(tiny_checkpoint, tmp_path):
    with pytest.raises(ModelError, match="overflows FP16, so use --precision fp32"):
        export(loud_model(tiny_checkpoint, 5e4), tmp_path, Target("onnxruntime", "fp16", "cuda"))


def test_the_numbers_never_meet_fp16(tiny_fp16):
    graph = onnx.shape_inference.infer_shapes(onnx.load(tiny_fp16 / "pairwise/1/model.onnx")).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    downstream = {"NUMBERS"}
    for node in graph.node:
        if downstream.intersection(node.input):
            downstream.update(node.output)
    assert "LOGITS" in downstream
    assert {types[name] for name in downstream - {"NUMBERS"}} == {onnx.TensorProto.FLOAT}
    assert onnx.TensorProto.FLOAT16 in types.values()


def test_the_fp16_graphs_serve_in_the_live_ensemble(tiny_fp16, tiny_reranker):
    places = EXTREMES + invented_places(20)
    expected = tiny_reranker.rerank("best cafe", places, top_k=4)
    with served(tiny_fp16, device="cpu") as client:
        actual = client.rerank("best cafe", places, top_k=4)
        assert len(client.rerank("best cafe", [])) == 0
    assert logits_of(actual) == pytest.approx(logits_of(expected), abs=FP16)
    assert actual.order[:4] == expected.order[:4]
    np.testing.assert_allclose(actual.preferences, expected.preferences, atol=FP16)
