"""Models as people publish them, against sentence-transformers and transformers."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling
from torch import nn

from h2ce import ModelError, Reranker
from h2ce.api.target import Target
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.models.hub import locate
from h2ce.train.recipe import Recipe
from h2ce.train.run import train
from tests import reference
from tests.support import SAME, assert_same_ranking, h2ce, logits_of
from tests.tiny_models import MODERN_BERT, save_tiny

QUERY, TEXTS = "Best CAFE", ["Cafe Sol", "GOOD Bar on the corner", "Street cafe 7 " * 200]


def assert_scores_as_it_does(reranker, folder):
    theirs = CrossEncoder(str(folder), device="cpu")
    expected = theirs.predict([(QUERY, text) for text in TEXTS], activation_fn=nn.Identity())
    assert logits_of(reranker.rerank(QUERY, TEXTS)) == pytest.approx(expected.tolist(), abs=SAME)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_modules(folder, kind, pooling, *hidden):
    encoder = save_tiny(folder / "encoder", kind, **(MODERN_BERT if "Modern" in kind else {}))
    last = Dense(32, 1, activation_function=nn.Identity(), module_output_name="scores")
    modules = [Transformer(str(encoder)), Pooling(32, pooling), *hidden, last]
    for weight in nn.ModuleList(modules[1:]).parameters():
        weight.data += torch.randn_like(weight) / 4
    CrossEncoder(modules=modules, device="cpu").save(str(folder / "model"), create_model_card=False)
    return folder / "model"


@pytest.fixture
def published(tiny_backbone, tmp_path):
    model = CrossEncoder(str(tiny_backbone), prompts={"q": "Find: "}, default_prompt_name="q")
    model.save(str(tmp_path / "model"), create_model_card=False)
    edit(tmp_path / "model/sentence_bert_config.json", do_lower_case=True, max_seq_length=100)
    return tmp_path / "model"


def test_a_prompt_lower_case_and_a_length_are_obeyed_and_exported(published, tmp_path):
    assert_scores_as_it_does(Reranker(published, "text"), published)
    export(load_model(published, "text"), tmp_path / "out", Target.chosen("torch"))
    assert_scores_as_it_does(Reranker(tmp_path / "out"), published)


def test_training_keeps_them(published, labelled_file, tmp_path):
    still = Recipe(0.1, 0, lora_rank=2, learning_rate=1e-12, head_learning_rate=0)
    train(load_model(published, "h2ce"), labelled_file, tmp_path / "out", still)
    before, after = Reranker(published, "h2ce"), Reranker(tmp_path / "out")
    assert_same_ranking(after.rerank(QUERY, TEXTS), before.rerank(QUERY.lower(), TEXTS))


@pytest.mark.parametrize(
    ("kind", "pooling", "hidden"),
    [
        ("ModernBertModel", "cls", lambda: [Dense(32, 32, False, nn.GELU()), LayerNorm(32)]),
        ("XLMRobertaModel", "mean", lambda: [Dense(32, 32)]),
        ("XLMRobertaModel", "cls", list),
    ],
)
def test_the_head_in_modules_json_is_the_one_that_scores(tmp_path, kind, pooling, hidden):
    folder = with_modules(tmp_path, kind, pooling, *hidden())
    assert_scores_as_it_does(Reranker(folder, "text"), folder)


@pytest.mark.parametrize(
    ("pooling", "hidden", "cause"),
    [
        ("max", [], "pooling is 'max'"),
        ("cls", [LayerNorm(32)], "Pooling LayerNorm Dense"),
        ("cls", [Dense(32, 32, activation_function=nn.Softplus())], "'softplus'"),
    ],
)
def test_a_head_that_we_lack_is_refused_by_name(tmp_path, pooling, hidden, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(with_modules(tmp_path, "XLMRobertaModel", pooling, *hidden), "text")


def test_an_activation_changes_nothing_or_is_refused_by_name(published):
    settings = published / "config_sentence_transformers.json"
    for name in ("linear.Identity", "activation.Sigmoid"):
        edit(settings, activation_fn=f"torch.nn.modules.{name}")
        assert_scores_as_it_does(Reranker(published, "text"), published)
    edit(settings, activation_fn="torch.nn.modules.activation.Tanh")
    with pytest.raises(ModelError, match=r"activation\.Tanh"):
        load_model(published, "text")
    edit(settings, activation_fn=None)
    edit(published / "config.json", sbert_ce_default_activation_function="torch.nn.ReLU")
    with pytest.raises(ModelError, match="ReLU"):
        load_model(published, "text")


def test_options_for_the_tokenizer_are_refused_by_name(published):
    edit(published / "sentence_bert_config.json", tokenizer_args={"model_max_length": 8})
    with pytest.raises(ModelError, match="tokenizer_args"):
        load_model(published, "text")


def test_a_tokenizer_whose_files_disagree_on_case_is_refused(tmp_path):
    folder = shutil.copytree(locate(reference.BERT).folder, tmp_path / "model")
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    with pytest.raises(ModelError, match="`do_lower_case` disagrees"):
        load_model(folder, "text")


def test_gamma_and_beta_are_a_norms_weight_and_bias(tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "model")
    older = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(older, folder / "model.safetensors")
    expected = reference.logits(tiny_backbone, QUERY, TEXTS, 256)
    assert logits_of(Reranker(folder, "text").rerank(QUERY, TEXTS)) == pytest.approx(
        expected, abs=SAME
    )


def test_a_revision_pins_a_hub_model():
    commit = locate(reference.BERT).revision
    assert locate(f"{reference.BERT}@{commit}").label == f"{reference.BERT}@{commit}"
    with pytest.raises(ModelError, match="@no-such-branch"):
        locate(f"{reference.BERT}@no-such-branch")


def test_an_untrained_head_is_never_exported_or_published(tmp_path, labelled_file):
    encoder = save_tiny(tmp_path / "encoder", "XLMRobertaForMaskedLM")
    assert "`h2ce train` can" in h2ce("export", encoder, tmp_path / "out", "--format=h2ce").stderr
    with pytest.raises(ModelError, match="stage 1 must learn one"):
        train(
            load_model(encoder, "h2ce", to_train=True), labelled_file, tmp_path / "out", Recipe(0)
        )
    done = h2ce("train", encoder, labelled_file, tmp_path / "out", "--format=h2ce", "--epochs=3")
    assert done.returncode == 0, done.stderr
    far, near = ({"name": "Sol", "distance_km": km} for km in (30, 0.1))
    assert Reranker(tmp_path / "out").rerank("nearest cafe", [far, near], top_k=0).order == [1, 0]
