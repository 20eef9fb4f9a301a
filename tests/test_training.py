import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from h2ce import InvalidRequestError, ModelError, Reranker
from h2ce.checkpoints.checkpoint import load_model
from h2ce.train.examples import pairwise_examples, pointwise_examples, read_labelled
from h2ce.train.recipe import Recipe
from h2ce.train.resume import SavedState
from h2ce.train.run import train
from tests.places import invented_places
from tests.support import h2ce, logits_of, write_lines
from tests.tiny_models import save_tiny

QUICK = Recipe(epochs=0.5, pairwise_epochs=0.5)


def share_of_pairs_in_order(reranker):
    """How often each stage puts the nearer of two unseen places first."""
    places = [place for place in invented_places(24, seed=99) if "distance_km" in place]
    ranking = reranker.rerank("nearest cafe", places, top_k=len(places))
    km = np.array([places[index]["distance_km"] for index in ranking.order])
    logits, nearer = np.array([result.pointwise for result in ranking]), km[:, None] < km
    verdicts = logits[:, None] > logits, np.array(ranking.preferences) > 0.5
    return [first_wins[nearer].mean() for first_wins in verdicts]


def test_full_training_teaches_both_stages(tiny_reranker):
    assert min(share_of_pairs_in_order(tiny_reranker)) > 0.85


@pytest.mark.parametrize("options", [[], ["--mixed-precision"]])
def test_lora_teaches_both_stages_and_stores_only_what_it_learned(
    tiny_backbone, labelled_file, tmp_path, options
):
    settings = "--format h2ce --lora-rank 2 --epochs 4 --pairwise-epochs 4 --dropout 0"
    settings += " --head-learning-rate 3e-3"
    done = h2ce("train", tiny_backbone, labelled_file, tmp_path, *settings.split(), *options)
    assert done.returncode == 0, done.stderr
    assert "pairwise 40/40 loss" in done.stderr
    assert "encoder.tokens.weight" not in load_file(tmp_path / "pointwise.safetensors")
    assert min(share_of_pairs_in_order(Reranker(tmp_path))) > 0.85


def test_adapters_refuse_a_base_that_has_changed(tiny_backbone, labelled_file, tmp_path):
    base = shutil.copytree(tiny_backbone, tmp_path / "base")
    train(load_model(base, "h2ce"), labelled_file, tmp_path / "out", replace(QUICK, lora_rank=2))
    save_tiny(base, initializer_range=0.1)
    with pytest.raises(ModelError, match="has changed"):
        load_model(tmp_path / "out")


def test_training_goes_on_from_a_checkpoint(tiny_checkpoint, labelled_file, tmp_path):
    gentle = replace(QUICK, lora_rank=2, learning_rate=1e-9, head_learning_rate=0)
    train(load_model(tiny_checkpoint), labelled_file, tmp_path, gentle)
    before, after = (
        Reranker(folder).rerank("bar", invented_places(5)) for folder in (tiny_checkpoint, tmp_path)
    )
    assert logits_of(after) == pytest.approx(logits_of(before), abs=1e-4)
    np.testing.assert_allclose(after.preferences, before.preferences, atol=1e-4)


@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("stopped_in", ["pointwise", "pairwise"])
def test_a_resumed_run_equals_one_that_never_stopped(
    tiny_backbone, labelled_file, tmp_path, monkeypatch, lora_rank, stopped_in
):
    recipe, save = replace(QUICK, lora_rank=lora_rank), SavedState.save
    saved_steps = []

    def run(name, recipe=recipe):
        model = load_model(tiny_backbone, "h2ce")
        train(model, labelled_file, tmp_path / name, recipe, save_every_seconds=0)

    def save_and_stop_once(state, step, *rest):
        save(state, step, *rest)
        saved_steps.append(step)
        if (state.path.stem, step) == (stopped_in, 2):
            raise KeyboardInterrupt

    run("whole")
    monkeypatch.setattr(SavedState, "save", save_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        run("resumed")
    with pytest.raises(ModelError, match="another model, data or settings"):
        run("resumed", replace(recipe, seed=1))
    run("resumed")

    assert saved_steps == [1, 2, 3, 4, 5] * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]
    for file in ("pointwise.safetensors", "pairwise.safetensors"):
        resumed, whole = (load_file(tmp_path / name / file) for name in ("resumed", "whole"))
        torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_sampling_follows_the_paper(tiny_backbone, tmp_path):
    places = [place | {"label": max(0, 30 - i)} for i, place in enumerate(invented_places(70))]
    file = write_lines(tmp_path / "one.jsonl", [{"query": "bar", "candidates": places}])
    tokenizer, random = load_model(tiny_backbone, "h2ce").tokenizer, np.random.default_rng(0)
    [request] = read_labelled(file, tokenizer)

    targets = pointwise_examples(request, random).targets
    assert ((targets > 0).sum(), (targets == 0).sum()) == (16, 16)
    pairs = pairwise_examples(request, np.arange(70), tokenizer.template, random)
    assert sorted(pairs.targets) == [0] * 6 + [1] * 6


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([1, None], "line 1: candidate 1: training needs a `label`"),
        ([1, -1], "line 1: candidate 1: training needs a `label`"),
        ([0, 0], "no candidate with a label above 0"),
        ([2, 2], "stage 2 has no order to learn"),
    ],
)
def test_labels_that_teach_nothing_are_refused(tiny_backbone, tmp_path, labels, cause):
    request = {"query": "bar", "candidates": [{"name": "Sol", "label": each} for each in labels]}
    file = write_lines(tmp_path / "bad.jsonl", [request])
    with pytest.raises(InvalidRequestError, match=cause):
        train(load_model(tiny_backbone, "h2ce"), file, tmp_path / "out", QUICK)


def test_training_never_overwrites_or_falls_back_to_the_cpu(
    tiny_checkpoint, labelled_file, tmp_path
):
    model = load_model(tiny_checkpoint)
    with pytest.raises(ModelError, match="never overwrites"):
        train(model, labelled_file, tiny_checkpoint, QUICK)
    with pytest.raises(ModelError, match="cuda:99 was asked for"):
        train(model, labelled_file, tmp_path, QUICK, device="cuda:99")
