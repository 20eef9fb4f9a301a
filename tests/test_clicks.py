"""What is learned and measured from clicks and weights."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from h2ce import Reranker
from h2ce.cli.evaluate import evaluate
from h2ce.data.clicks import PositionBias
from h2ce.data.files.labels import read_labelled
from h2ce.distill.run import distill
from h2ce.evaluate.run import Evaluation, Settings
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.layout import Stage
from h2ce.train.examples import Examples, in_groups, pointwise_examples, tokenized
from h2ce.train.gradients import label_loss, logits_of
from h2ce.train.recipe import Recipe
from h2ce.train.run import train
from tests.click_logs import RATINGS, log
from tests.places import invented_places
from tests.support import QUICK_DISTILLING, write_lines

RECIPE = Recipe(epochs=2, batch_size=16, head_learning_rate=3e-3, dropout=0)


def test_the_results_that_are_drawn_from_a_page_stand_for_all(tiny_backbone, tmp_path):
    file = write_lines(tmp_path / "log", log(5))
    pages = read_labelled(file, PositionBias(1)).requests
    page = tokenized(file, pages, load_model(tiny_backbone, "h2ce").tokenizer)[0]
    random, looks = np.random.default_rng(0), page.judgements.examination
    draws = [pointwise_examples(page, random) for _ in range(1000)]
    totals = [sum(each.weights[each.examination == own].sum() for each in draws) for own in looks]
    assert totals == pytest.approx([1000] * 5, rel=0.15)
    assert np.mean([len(each.targets) for each in draws]) < 4


def test_only_a_large_logs_repeated_pages_are_learned_together(tmp_path):
    pages = log(1500, queries=2)
    pages[2]["candidates"][0]["name"] = "Mar"
    read = read_labelled(write_lines(tmp_path / "log", pages), PositionBias(1)).requests
    groups = in_groups(read, is_a_log=True)
    assert groups[:3] == [[0, 4, 6], [1, 3, 5], [2]]
    assert sorted(index for group in groups for index in group) == [*range(1500)]
    assert in_groups(read, is_a_log=False) == [[index] for index in range(1500)]
    assert in_groups(read[:999], is_a_log=True) == [[index] for index in range(999)]


def test_a_repeated_text_is_encoded_once_and_keeps_its_own_numbers(tiny_checkpoint, tmp_path):
    places = [{"name": name, "distance_km": km} for km in (1.1, 2.9) for name in ("bar", "cafe")]
    page = {"query": "bar", "candidates": [place | {"label": 1} for place in places]}
    file, model = write_lines(tmp_path / "log", [page]), load_model(tiny_checkpoint)
    [(tokens, _)] = tokenized(file, read_labelled(file).requests, model.tokenizer)
    scorer, encoded = model.scorer(Stage.POINTWISE), []
    expected = scorer.score(GridBatch.of(tokens.sequences))
    scorer.encoder.register_forward_hook(lambda *call: encoded.append(len(call[-1])))
    torch.testing.assert_close(logits_of(scorer, [Examples(tokens.sequences, ())], False), expected)
    assert (encoded, len(expected.unique())) == ([2], 4)


def test_the_correction_turns_both_stages_round(tiny_backbone, tmp_path):
    file = write_lines(tmp_path / "log.jsonl", log(600, noise=0.5))
    places = [{"name": "Sol", "rating": stars} for stars in (1.0, 5.0)]
    for bias, winner in ((0, 0), (1, 1)):
        recipe, out = Recipe(**vars(RECIPE) | {"position_bias": bias}), tmp_path / str(bias)
        train(load_model(tiny_backbone, "h2ce"), file, out, recipe)
        ranking = Reranker(out).rerank("bar 0", places, exact=True)
        assert (ranking.stage_1_order[0], ranking.order[0]) == (winner, winner)


def test_evaluation_counts_a_click_by_its_inverse_propensity(tiny_reranker, tmp_path):
    def page(clicked_at, weight=1):
        places = [{"name": "Sol", "shown_at": r, "clicked": r == clicked_at} for r in (1, 2, 3)]
        return {"query": "bar", "weight": weight, "candidates": places}

    file = write_lines(tmp_path / "log", [page(1, weight=2), page(3), page(None)])
    report = Evaluation(file, Settings([0], position_bias=1)).run(tiny_reranker)
    as_shown = report.tables[0].rows[0].measures
    assert as_shown["nDCG@5"] == pytest.approx(100 * (2 * 1 + 3 * 0.5) / 5)
    assert (as_shown["P@1"], report.left_out) == (pytest.approx(40), 1)


@given(st.floats(-30, 30), st.floats(0.01, 1), st.booleans())
def test_a_clicks_loss_is_that_of_a_look_times_relevance(logit, looked, is_clicked):
    logits = torch.tensor([logit], dtype=torch.float64, requires_grad=True)
    loss = label_loss(logits, [Examples(None, np.array([is_clicked]), 1, np.array([looked]))], 1, 0)
    missed = 1 - looked + looked / (1 + np.exp(logit))
    expected = -np.log(looked / (1 + np.exp(-logit)) if is_clicked else missed)
    assert loss.item() == pytest.approx(expected, abs=1e-6)
    assert torch.autograd.grad(loss, logits)[0].isfinite()


@pytest.mark.parametrize("on_candidates", [False, True])
def test_the_heavier_of_two_opposite_lessons_is_learned(tiny_backbone, tmp_path, on_candidates):
    def lesson(winner, weight):
        own = {"weight": weight}
        places = [{"rating": 1 + 4 * i, "label": int(i == winner)} for i in (0, 1)]
        if on_candidates:
            return {"query": "bar", "candidates": [each | own for each in places]}
        return {"query": "bar", "candidates": places} | own

    for heavier in (0, 1):
        file = write_lines(
            tmp_path / "data", [lesson(heavier, 9), *[lesson(1 - heavier, 1)] * 2] * 50
        )
        train(load_model(tiny_backbone, "h2ce"), file, out := tmp_path / str(heavier), RECIPE)
        ranking = Reranker(out).rerank("bar", [{"rating": 1}, {"rating": 5}], exact=True)
        assert (ranking.stage_1_order[0], ranking.order[0]) == (heavier, heavier)


def test_pages_alone_give_a_model_that_keeps_its_cascade(tiny_cascade, tmp_path, capsys):
    file, held_out = (write_lines(tmp_path / str(n), log(n, queries=60)) for n in (120, 30))
    recipe = Recipe(epochs=0.2, pairwise_epochs=0.1, order_weight=1, validations=1)
    summary = train(load_model(tiny_cascade), file, tmp_path / "trained", recipe, held_out)
    assert "settings were not fitted" in " ".join(summary.lines())
    trained, settings = load_model(tmp_path / "trained"), replace(QUICK_DISTILLING, layers=None)
    assert distill(trained, file, tmp_path / "quick", replace(settings, epochs=0.2)) is None
    notes = capsys.readouterr().err
    assert "The screen still passes on its best 20%" in notes
    phases = "Reading", "Tokenizing", "Validating", "pointwise", "pairwise", "Scoring", "screen"
    assert {line.split()[0] for line in notes.splitlines()} >= {*phases}

    given, quick = load_model(tiny_cascade), load_model(tmp_path / "quick")
    assert trained.config.cascade == given.config.cascade
    assert quick.config.cascade.contenders == given.config.cascade.contenders
    was, kept, taught = (
        each.weights["screen"]["head.logit.weight"] for each in (given, trained, quick)
    )
    assert (was.equal(kept), was.equal(taught)) == (True, False)
    ranking = Reranker(tmp_path / "quick").rerank("bar", invented_places(60))
    assert sum(result.stage > 0 for result in ranking) == 12


def test_a_screen_that_would_not_read_the_same_text_is_left_out(tiny_cascade, tmp_path):
    recipe = Recipe(pairwise_epochs=0, lower_case=True)
    file = write_lines(tmp_path / "log", log(4))
    assert train(load_model(tiny_cascade), file, tmp_path / "out", recipe).dropped_screen


def test_evaluate_leads_with_the_logged_order_and_a_verdict(tiny_cascade, tmp_path, capsys):
    places = [{"id": stars, "name": "Sol", "distance_km": 9 / stars} for stars in RATINGS]
    pages = log(40)
    for page in pages:  # The file's order is not the one that was shown.
        page["candidates"].sort(key=lambda each: not each["clicked"])
        for each in page["candidates"]:
            each["id"] = each.pop("rating")
    file, catalogue = write_lines(tmp_path / "log", pages), write_lines(tmp_path / "p.json", places)
    evaluate(file, model=str(tiny_cascade), places=catalogue, position_bias=0.5)
    _, logged, served, sentence, _, bias, *_ = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"The logged order +\d\d\.\d\d +[-+]\S+ \(\S+ to \S+\)", logged)
    assert re.fullmatch(r"The model, as served +\d\d\.\d\d", served)
    assert "pages with a click are" in sentence
    assert "position bias of 0.5, as given" in bias
