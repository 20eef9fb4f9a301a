"""bf16 and 8 bits on the CPU."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ir_measures
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError, ModelError, Reranker
from h2ce.api.target import Target
from h2ce.engines.openvino import openvino
from h2ce.engines.torch import TorchEngine
from h2ce.export import calibration
from h2ce.export.run import export
from h2ce.export.trial import agreement
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.request import EncodedRequest
from tests import reference
from tests.places import invented_places
from tests.support import SAME, SAMPLE_REQUEST, h2ce, logits_of, served, write_lines

INT8 = Target.chosen(precision="int8")


def test_bf16_is_near_fp32_or_is_refused(tiny_checkpoint, tiny_reranker, tmp_path):
    model, target = load_model(tiny_checkpoint), Target.chosen(precision="bf16")
    if "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        with pytest.raises(ModelError, match="no bf16 instructions"):
            export(model, tmp_path, target)
        return
    export(model, tmp_path, target)
    rankings = [
        each.rerank("bar", invented_places(30)) for each in (Reranker(tmp_path), tiny_reranker)
    ]
    assert SAME < np.abs(np.subtract(*map(logits_of, rankings))).max() < 0.15


def test_openvino_sends_no_telemetry():
    code = "import sys, h2ce.engines.openvino; print(sys.modules['openvino_telemetry'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None\n"


@pytest.fixture(scope="module")
def int8_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    queries = [
        f"{wish} {kind}"
        for wish in ("best", "nearest", "")
        for kind in ("cafe", "bar", "bakery", "sushi")
    ]
    requests = [{"q": q, "candidates": invented_places(16, seed)} for seed, q in enumerate(queries)]
    options = ["--precision", "int8", "--calibration", write_lines(folder / "r.jsonl", requests)]
    options += ["--column", "query=q"]
    done = h2ce("export", reference.BERT, folder / "models", "--format", "poiss", *options)
    assert "nDCG@5 of its rankings" in done.stderr
    assert json.loads((folder / "models/h2ce.json").read_text())["parity"]["pointwise"]["agreement"]
    with served(folder / "models") as client:
        yield client


def test_int8_stays_near_transformers_on_unseen_places(int8_server):
    places = invented_places(20, seed=50)
    texts = list(map(reference.poiss_text, places))
    expected = reference.logits(reference.BERT, "Query: quiet cafe", texts, 256)
    errors = np.subtract(logits_of(int8_server.rerank("quiet cafe", places)), expected)
    assert SAME < errors.std() < np.std(expected) / 10


def test_an_int8_score_does_not_depend_on_its_batch(int8_server):
    places = invented_places(100)

    def logits(count):
        return logits_of(int8_server.rerank("cafe", places[:count]))

    alone = [logits_of(int8_server.rerank("cafe", [place]))[0] for place in places[:20]]
    with ThreadPoolExecutor(4) as pool:
        for among_others in pool.map(logits, (100, 20, 57, 33)):
            assert among_others[:20] == pytest.approx(alone, abs=SAME)


def test_an_outlier_channel_costs_no_accuracy(tiny_checkpoint):
    """One channel is made 200 times as large, and the weights that read it as much smaller."""
    model = load_model(tiny_checkpoint)
    sequences = model.tokenizer(EncodedRequest.from_arguments("bar", invented_places(60))).sequences

    def error(gain):
        weights = {name: each.clone() for name, each in model.weights[Stage.POINTWISE].items()}
        weights["encoder.layers.0.value.weight"][3] *= gain
        weights["encoder.layers.0.value.bias"][3] *= gain
        weights["encoder.layers.0.attention_out.weight"][:, 3] /= gain
        scorer = model.scorer(Stage.POINTWISE)
        scorer.load_state_dict(weights, assign=True)
        exact = TorchEngine(scorer)(sequences)
        rough = calibration.quantized(scorer, sequences, torch.int8)
        return np.std(TorchEngine(rough)(sequences) - exact)

    assert 0 < error(200) < 2 * error(1)


def test_a_model_that_8_bits_damage_is_refused(tiny_backbone, labelled_file, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "_HEADROOM", 200)  # Leaves about one bit.
    with pytest.raises(ModelError, match="8 bits damage the pointwise stage"):
        export(load_model(tiny_backbone, "h2ce"), tmp_path / "out", INT8, labelled_file)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_vnni", [False, True])
def test_export_says_where_int8_will_not_help(
    tiny_backbone, tmp_path, monkeypatch, capsys, has_vnni
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx_vnni": has_vnni})
    with pytest.raises(InvalidRequestError):  # It says so before any of the work.
        export(load_model(tiny_backbone, "h2ce"), tmp_path, INT8, SAMPLE_REQUEST)
    assert ("no faster here" in capsys.readouterr().err) != has_vnni


def test_8_bits_need_enough_requests(tiny_checkpoint, tmp_path):
    with pytest.raises(ModelError, match="--calibration"):
        export(load_model(tiny_checkpoint), tmp_path, INT8)
    with pytest.raises(InvalidRequestError, match="need 10 requests"):
        export(load_model(tiny_checkpoint), tmp_path, INT8, SAMPLE_REQUEST)


@given(st.integers(2, 14).flatmap(lambda count: st.permutations(range(count))))
def test_agreement_is_the_ndcg_of_trec_eval(order):
    labels = {"q": {str(index): max(0, 10 - index) for index in order}}
    run = {"q": {str(index): float(-rank) for rank, index in enumerate(order)}}
    [expected] = ir_measures.pytrec_eval.calc_aggregate(
        [ir_measures.nDCG @ 5], labels, run
    ).values()
    assert agreement(np.arange(len(order)), np.array(order)) == pytest.approx(expected)
