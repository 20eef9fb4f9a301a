"""FP16 in true 16-bit arithmetic, which ONNX Runtime's CPU provider would hide."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from h2ce import ModelError
from h2ce.api.request import EncodedRequest
from h2ce.api.target import Target
from h2ce.engines.flash import FlashEngine
from h2ce.engines.torch import TorchEngine
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.arrays import as_tensors, from_tensors
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import TWO_STAGES, Stage
from h2ce.pipeline.pack import Rows, RowShape
from h2ce.pipeline.sequences import Sequences
from tests import reference
from tests.places import invented_places
from tests.support import FP16, SAME, logits_of, served
from tests.tiny_models import save_tiny

CPU = torch.device("cpu")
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
        in_fp16 = (
            TorchEngine(scorer.in_precision("fp16")),
            FlashEngine(scorer, model.layout.row_shape(stage), CPU),
        )

        def engine(sequences):
            exact = TorchEngine(scorer)(sequences)
            errors.extend(np.abs(each(sequences) - exact).max() for each in in_fp16)
            return exact

        return engine

    engines = {stage: comparing(stage) for stage in model.layout.stages}
    Pipeline(model.layout, engines)(tokens, Plan.of(model.config.cascade, top_k=4))
    print(f"largest FP16 error of {name}: {max(errors):.4f}")
    assert len(errors) == 2 * len(engines)
    assert all(SAME < error < FP16 for error in errors)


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


@pytest.fixture(scope="module")
def flash_and_plain(tiny_checkpoint):
    """In FP32, where a mistake cannot hide in rounding, and with chunks of two rows."""
    model = load_model(tiny_checkpoint)
    scorer, shape = model.scorer(Stage.PAIRWISE), model.layout.row_shape(Stage.PAIRWISE)
    return FlashEngine(scorer, shape, CPU, torch.float32, 512), TorchEngine(scorer)


def random_pairs(lengths):
    random = np.random.default_rng(0)
    ids, types = (random.integers(top, size=sum(lengths), dtype=np.int32) for top in (100, 3))
    numbers = random.normal(size=(len(lengths), 2, 3, 2)).astype(np.float32)
    return Sequences(ids, types, np.array(lengths, np.int32), numbers)


@given(st.lists(st.integers(1, 6) | st.integers(1, 256) | st.just(256), max_size=40))
def test_the_flash_engine_equals_the_plain_model_however_a_batch_falls(flash_and_plain, lengths):
    flash, plain = flash_and_plain
    pairs = random_pairs(lengths)
    np.testing.assert_allclose(flash(pairs), plain(pairs), atol=SAME)


def test_the_flash_engine_takes_sequences_longer_than_its_rows(tmp_path):
    model = load_model(save_tiny(tmp_path, max_position_embeddings=1026), "text")
    scorer, shape = model.scorer(Stage.POINTWISE), RowShape(1024, 64, 1, 1)
    long = random_pairs([1024, 3, 700, 257])._replace(numbers=np.zeros((4, 1, 1, 2), np.float32))
    flash = FlashEngine(scorer, shape, CPU, torch.float32, 512)
    np.testing.assert_allclose(flash(long), TorchEngine(scorer)(long), atol=SAME)


def test_the_flash_engine_refuses_an_id_that_would_break_the_gpu(flash_and_plain):
    pairs = random_pairs([5])
    pairs.token_ids[3] = 10**6
    with pytest.raises(ValueError, match="out of range"):
        flash_and_plain[0](pairs)
