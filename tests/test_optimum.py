"""Architectures that our encoder does not cover. Optimum's pins get an environment of their own."""

import subprocess

import pytest

from h2ce import Reranker
from tests import reference
from tests.support import PROJECT, SAME, h2ce, install, logits_of, served
from tests.tiny_models import MODERN_BERT, save_tiny

TEXTS = ["Cafe Sol", "", "good bar on the corner", "street " * 400]
DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 64}


@pytest.fixture(scope="module")
def export_with_optimum(tmp_path_factory):
    program = install(tmp_path_factory.mktemp("optimum"), f"{PROJECT}[optimum]") / "h2ce"

    def export(model, *options):
        command = [program, "export", model, model.with_name("repository"), "--format", "text"]
        return subprocess.run([*command, *options], capture_output=True, text=True)

    return export


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("DebertaV2", DEBERTA | {"pooler_hidden_size": 32}),
        ("ModernBert", MODERN_BERT | {"hidden_activation": "silu"}),
    ],
)
def test_it_is_served_behind_the_same_tensors(
    export_with_optimum, tmp_path, architecture, settings
):
    model = save_tiny(tmp_path / "model", f"{architecture}ForSequenceClassification", **settings)
    done = export_with_optimum(model)
    assert done.returncode == 0, done.stderr

    expected = reference.logits(model, "best cafe", TEXTS, 256)
    assert max(expected) - min(expected) > 100 * SAME
    with served(tmp_path / "repository") as client:
        assert logits_of(client.rerank("best cafe", TEXTS)) == pytest.approx(expected, abs=SAME)
    alone = Reranker(tmp_path / "repository").rerank("best cafe", TEXTS[:1])
    assert logits_of(alone) == pytest.approx(expected[:1], abs=SAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"kind": "DebertaV2Model"}, [], "not a cross-encoder"),
        ({"kind": "ElectraForSequenceClassification", "num_labels": 3}, [], "3 outputs"),
        (
            {"kind": "ElectraForSequenceClassification"},
            ["--precision", "fp16"],
            "only to onnxruntime",
        ),
    ],
)
def test_refusals(export_with_optimum, tmp_path, settings, options, cause):
    done = export_with_optimum(save_tiny(tmp_path / "model", **settings), *options)
    assert done.returncode == 1
    assert cause in done.stderr.splitlines()[-1]
    assert not (tmp_path / "repository").exists()


def test_without_the_extra_the_error_names_it(tmp_path):
    model = save_tiny(tmp_path / "model", "ElectraForSequenceClassification")
    assert "[optimum] extra" in h2ce("export", model, tmp_path / "out", "--format", "text").stderr
