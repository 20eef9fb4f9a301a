"""Which models load, and why the others do not."""

import json
import shutil

import pytest
from transformers import AutoModelForSequenceClassification

from h2ce import ModelError, Reranker
from h2ce.models.checkpoint import load_model
from tests.support import assert_same_ranking
from tests.tiny_models import save_tiny


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "XLMRobertaModel"}, "embedding or language model"),
        ({"kind": "BertModel"}, "embedding or language model"),
        ({"kind": "XLMRobertaForMaskedLM"}, "embedding or language model"),
        ({"num_labels": 3}, "classifier with 3 outputs"),
        ({"hidden_act": "relu"}, "activation is 'relu'"),
        ({"vocab_size": 20}, "more ids than its weights"),
    ],
)
def test_a_model_that_would_score_wrongly_is_refused(tmp_path, settings, cause):
    with pytest.raises(ModelError, match=cause):
        Reranker(save_tiny(tmp_path, **settings), "text")


def test_the_format_is_never_guessed_or_overridden(tiny_backbone, tiny_checkpoint):
    with pytest.raises(ModelError, match="--format"):
        load_model(tiny_backbone)
    with pytest.raises(ModelError, match="carries the 'h2ce' format"):
        load_model(tiny_checkpoint, "poiss")


def test_pickled_weights_are_never_loaded(tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="pickled"):
        load_model(folder, "text")


def test_sharded_weights_score_as_one_file_does(tiny_backbone, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(tiny_backbone)
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    shutil.copy(tiny_backbone / "tokenizer.json", tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1

    whole, sharded = (Reranker(f, "text").rerank("bar", ["Sol"]) for f in (tiny_backbone, tmp_path))
    assert_same_ranking(sharded, whole)


def test_a_damaged_or_later_checkpoint_says_so(tiny_checkpoint, tmp_path):
    folder = shutil.copytree(tiny_checkpoint, tmp_path / "model")
    (folder / "pairwise.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match=r"pairwise\.safetensors is missing or damaged"):
        load_model(folder)

    config = json.loads((folder / "checkpoint.json").read_text())
    (folder / "checkpoint.json").write_text(json.dumps(config | {"version": 99}))
    with pytest.raises(ModelError, match=r"version 99.*upgrade"):
        load_model(folder)
