import json
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import expit

from h2ce import InvalidRequestError, ModelError, Reranker
from h2ce.data.files.labels import read_labelled
from h2ce.evaluate.run import Evaluation, Settings
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.cascade import Cascade, Contenders
from h2ce.train.examples import Examples, pairwise_examples, pointwise_examples, tokenized
from h2ce.train.gradients import label_loss
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.run import train
from tests.places import invented_places
from tests.support import SAME, h2ce, logits_of, write_lines
from tests.tiny_models import save_tiny

QUICK = Recipe(epochs=0.5, pairwise_epochs=0.5)
THOROUGH = Recipe(epochs=4, pairwise_epochs=4, head_learning_rate=3e-3, dropout=0)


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


def test_lora_teaches_both_stages_and_stores_only_what_it_learned(
    tiny_backbone, labelled_file, tmp_path
):
    settings = "--format h2ce --lora-rank 2 --epochs 4 --pairwise-epochs 4 --dropout 0"
    settings += " --head-learning-rate 3e-3"
    done = h2ce("train", tiny_backbone, labelled_file, tmp_path, *settings.split())
    assert done.returncode == 0, done.stderr
    assert "pairwise 40/40 loss" in done.stderr
    assert "encoder.tokens.weight" not in load_file(tmp_path / "pointwise.safetensors")
    assert min(share_of_pairs_in_order(Reranker(tmp_path))) > 0.85


def test_mixed_precision_learns_what_full_precision_does(tiny_checkpoint, labelled_file, tmp_path):
    """A few steps only, since bf16 is very slow on a processor that lacks it."""
    folders, places = [tiny_checkpoint, tmp_path / "fp32", tmp_path / "bf16"], invented_places(20)
    recipe = Recipe(epochs=0.2, pairwise_epochs=0.1, lora_rank=2, dropout=0)
    for folder, is_mixed in zip(folders[1:], (False, True), strict=True):
        own = replace(recipe, mixed_precision=is_mixed)
        train(load_model(tiny_checkpoint), labelled_file, folder, own)
    given, full, mixed = (
        np.array(logits_of(Reranker(folder).rerank("bar", places))) for folder in folders
    )
    assert 0 < np.abs(mixed - full).max() < np.abs(given - full).max() / 4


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
        Reranker(folder).rerank("bar", invented_places(5), exact=True)
        for folder in (tiny_checkpoint, tmp_path)
    )
    assert logits_of(after) == pytest.approx(logits_of(before), abs=1e-4)
    np.testing.assert_allclose(after.preferences, before.preferences, atol=1e-4)


def test_a_new_stage_2_starts_from_stage_1s_order_unless_it_is_the_papers(
    tiny_backbone, labelled_file, tmp_path
):
    def corrections(anchor):
        still = Recipe(0, 0.1, learning_rate=1e-12, head_learning_rate=1e-12, anchor=anchor)
        train(model, labelled_file, tmp_path / str(anchor), still)
        assert load_model(tmp_path / str(anchor)).config.anchor == anchor
        ranking = Reranker(tmp_path / str(anchor)).rerank("bar", invented_places(5), exact=True)
        logits = anchor * np.array([result.pointwise for result in ranking])
        return np.abs(ranking.preferences - expit(logits[:, None] - logits)).max()

    model = load_model(tiny_backbone, "h2ce")
    assert corrections(2) < 1e-6 < 0.01 < corrections(0)
    with pytest.raises(ModelError, match="needs a --head-learning-rate"):
        train(model, labelled_file, tmp_path / "out", Recipe(head_learning_rate=0))


def test_stage_2_is_taught_only_what_its_anchor_leaves_wrong():
    def loss(lead):
        pair = Examples(None, np.ones(1, np.float32), leads=np.float32([lead]))
        return label_loss(torch.zeros(1), [pair], 1, 0).item()

    assert [loss(9), loss(0), loss(-9)] == pytest.approx([0, np.log(2), 9], abs=1e-3)


@pytest.mark.parametrize(
    ("idle", "kept", "trained"),
    [("epochs", "pointwise", "pairwise"), ("pairwise_epochs", "pairwise", "pointwise")],
)
def test_a_stage_with_no_epochs_stays_as_it_was(
    tiny_checkpoint, labelled_file, tmp_path, idle, kept, trained
):
    def is_unchanged(stage):
        before, after = (load_file(f / f"{stage}.safetensors") for f in (tiny_checkpoint, tmp_path))
        return all(tensor.equal(after[name]) for name, tensor in before.items())

    model = load_model(tiny_checkpoint)
    with pytest.raises(ModelError, match="nothing to train"):
        train(model, labelled_file, tmp_path, Recipe(epochs=0, pairwise_epochs=0))
    train(model, labelled_file, tmp_path, replace(QUICK, **{idle: 0}))
    assert is_unchanged(kept)
    assert not is_unchanged(trained)


def test_it_starts_from_poiss_with_the_same_text_and_scores(tiny_backbone, labelled_file, tmp_path):
    places = [*invented_places(6), {"name": "Sol", "rating": 9}, {"name": "Vela", "rating": 0}]
    plain, fused = (Reranker(tiny_backbone, name) for name in ("poiss", "poiss+numbers"))
    expected = logits_of(plain.rerank("bar", places))
    assert logits_of(fused.rerank("bar", places)) == pytest.approx(expected, abs=SAME)
    train(load_model(tiny_backbone, "poiss+numbers"), labelled_file, tmp_path, THOROUGH)
    assert min(share_of_pairs_in_order(Reranker(tmp_path))) > 0.85


def test_under_scalar_fusion_a_number_adds_the_same_to_any_text(
    tiny_backbone, tiny_checkpoint, labelled_file, tmp_path
):
    recipe = replace(QUICK, fusion="scalar", head_learning_rate=1e-2)
    train(load_model(tiny_backbone, "h2ce"), labelled_file, tmp_path / "out", recipe)
    places = [{"name": name, "distance_km": km} for name in ("Sol", "Vela") for km in (3.5, 9.5)]
    a_near, a_far, b_near, b_far = logits_of(Reranker(tmp_path / "out").rerank("bar", places))
    assert a_near - a_far == pytest.approx(b_near - b_far, abs=1e-5)
    assert a_near - a_far > 0.01
    with pytest.raises(ModelError, match="scalar fusion needs a plain cross-encoder"):
        train(load_model(tiny_checkpoint), labelled_file, tmp_path / "again", recipe)


def test_the_order_loss_widens_the_gaps_that_graded_labels_leave(
    tiny_backbone, labelled_file, tmp_path
):
    def gap(weight):
        recipe = replace(THOROUGH, epochs=2, pairwise_epochs=0, order_weight=weight)
        train(load_model(tiny_backbone, "h2ce"), labelled_file, tmp_path / str(weight), recipe)
        places = [{"name": "Sol", "distance_km": km} for km in (1.1, 2.9)]
        near, far = logits_of(Reranker(tmp_path / str(weight)).rerank("nearest cafe", places))
        return near - far

    assert gap(4) > 1.5 * gap(0) > 0


@pytest.mark.parametrize("wanted", [1, -1])
def test_validation_keeps_the_best_step(tiny_backbone, labelled_file, tmp_path, wanted):
    """Against labels that say the opposite, training only does harm."""
    requests = list(map(json.loads, labelled_file.read_text().splitlines()))[:10]
    for place in (place for request in requests for place in request["candidates"]):
        place["label"] **= wanted
    held_out = write_lines(tmp_path / "held-out.jsonl", requests)
    recipe = replace(THOROUGH, epochs=2, pairwise_epochs=1, validations=2)
    model = load_model(tiny_backbone, "h2ce")
    stages = train(model, labelled_file, tmp_path / "out", recipe, held_out).stages

    assert list(stages["pointwise"].validations) == [0, 10, 20]
    assert (stages["pointwise"].kept_step == 0) == (wanted == -1)
    report = Evaluation(held_out, Settings([10])).run(Reranker(tmp_path / "out"))
    scores = {row.run: row.measures["nDCG@5"] for row in report.tables[0].rows}
    best = [max(record.validations.values()) for record in stages.values()]
    assert [scores["stage 1"], scores["full matrix, K=10"]] == pytest.approx(best, abs=0.05)


def test_the_summary_counts_requests_that_state_no_order(tiny_backbone, tmp_path):
    labels = [[0, 0], [0], [2, 2], [], [1, 0, 0]]
    requests = [
        {"query": "bar", "candidates": [{"name": "Sol", "label": label} for label in each]}
        for each in labels
    ]
    file = write_lines(tmp_path / "mixed.jsonl", requests)
    summary = train(load_model(tiny_backbone, "h2ce"), file, tmp_path / "out", Recipe())
    assert list(summary.lines()) == [
        "5 requests: 2 with no positive and 1 with all labels equal, which teach stage 1 only; "
        "1 with no candidates, left out.",
        "pointwise: 8 examples in 1 steps.",
        "pairwise: 4 examples in 1 steps; 2 pairs with equal labels left out.",
        "Stage 2 is anchored to stage 1, with a weight of 1.",
        "Stage 2 compares the first 6 that are within 5 logits of the best.",
        "Those settings were not fitted: that takes 20 labelled requests in --validation, or 100 "
        "pages with a click.",
    ]


def test_a_model_keeps_its_own_contenders_where_none_can_be_fitted(tiny_checkpoint, tmp_path):
    model, places = load_model(tiny_checkpoint), [{"name": "Sol", "label": n} for n in (0, 1)]
    config = msgspec.structs.replace(model.config, cascade=Cascade(Contenders(3, 0.5, (0.1, 0.2))))
    file = write_lines(tmp_path / "one.jsonl", [{"query": "bar", "candidates": places}])
    train(replace(model, config=config), file, tmp_path / "out", Recipe())
    assert load_model(tmp_path / "out").config.cascade == Cascade(Contenders(3, 0.5))


def test_sampling_follows_the_paper(tiny_backbone, tmp_path):
    places = [place | {"label": max(0, 30 - i)} for i, place in enumerate(invented_places(70))]
    file = write_lines(tmp_path / "one.jsonl", [{"query": "bar", "candidates": places}])
    tokenizer, random = load_model(tiny_backbone, "h2ce").tokenizer, np.random.default_rng(0)
    [request] = tokenized(file, read_labelled(file).requests, tokenizer)

    targets = pointwise_examples(request, random).targets
    assert ((targets > 0).sum(), (targets == 0).sum()) == (16, 16)
    pairs = pairwise_examples(request, np.arange(10), np.arange(70.0), random)
    assert ((pairs.leads < 0) == pairs.targets).all()
    assert sorted(pairs.targets) == [0] * 6 + [1] * 6


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([1, None], "line 1: candidate 1 needs a `label`"),
        ([1, -1], "line 1: candidate 1 needs a `label`"),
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
        train(model, labelled_file, tmp_path, QUICK, resources=Resources("cuda:99"))
