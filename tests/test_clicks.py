"""Click logs and weights: reading them, estimating the bias, and what is learned and measured."""

import csv
import re
from dataclasses import replace
from datetime import date
from random import Random

import numpy as np
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from h2ce import InvalidRequestError, Reranker
from h2ce.cli.evaluate import evaluate
from h2ce.data.clicks import PositionBias
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.reading import Reading
from h2ce.distill.run import distill
from h2ce.evaluate.run import Evaluation, Settings
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.formats.schema import Format, TextField
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.layout import Stage
from h2ce.train.examples import Examples, in_groups, pointwise_examples, tokenized
from h2ce.train.gradients import label_loss, logits_of
from h2ce.train.recipe import Recipe
from h2ce.train.run import train
from tests.places import invented_places
from tests.support import QUICK_DISTILLING, write_lines

RATINGS = 1.0, 2.0, 3.0, 4.0, 5.0
RECIPE = Recipe(epochs=2, batch_size=16, head_learning_rate=3e-3, dropout=0)


def reading_of(*keys):
    return Reading().for_format(Format(1, "own", tuple(map(TextField, keys))))


def log(pages, exponent=1.0, noise=0.7, queries=1):
    """The better rated are more relevant, but are shown last."""
    random, requests = Random(0), []
    for number in range(pages):
        shown = sorted(RATINGS, key=lambda stars: random.gauss(stars, noise))
        candidates = [
            {"name": "Sol", "rating": stars, "shown_at": rank}
            | {"clicked": random.random() < rank**-exponent * (0.3 + stars / 8)}
            for rank, stars in enumerate(shown, 1)
        ]
        requests.append({"query": f"bar {number % queries}", "candidates": candidates})
    return requests


@pytest.mark.parametrize("exponent", [0, 0.5, 1.5])
def test_the_bias_is_found_from_results_that_moved(tmp_path, exponent):
    bias = read_labelled(
        write_lines(tmp_path / "log", log(3000, exponent)), reading=reading_of("rating")
    ).bias
    assert bias.exponent == pytest.approx(exponent, abs=0.12)
    assert bias.basis.startswith("estimated")


@pytest.mark.parametrize(("exponent", "assumed"), [(2.5, 1), (0, 0)])
def test_without_any_it_is_assumed_but_no_steeper_than_the_clicks(tmp_path, exponent, assumed):
    bias = read_labelled(
        write_lines(tmp_path / "log", log(500, exponent, queries=500)), reading=reading_of("rating")
    ).bias
    assert (bias.exponent, bias.basis[:7]) == (assumed, "assumed")


def city_log(pages, exponent, share_shuffled, queries):
    """Near places are shown first and are more relevant, which would pass for a steep bias."""
    random, places = np.random.default_rng(0), np.random.default_rng(1).uniform(0, 0.05, (8, 2))
    for number, user in enumerate(random.uniform(0, 0.05, (pages, 2))):
        km = 111 * np.hypot(*(places - user).T)
        is_shuffled = random.random() < share_shuffled
        shown = (
            random.permutation(8) if is_shuffled else np.argsort(km * random.lognormal(0, 0.5, 8))
        )
        clicks = random.random(8) < np.arange(1, 9) ** -float(exponent) / (1 + km[shown] / 4)
        candidates = [
            {"id": int(index), "lat": places[index, 0], "lon": places[index, 1]}
            | {"shown_at": rank, "clicked": bool(clicks[rank])}
            for rank, index in enumerate(shown)
        ]
        asked = {"query": f"bar {number % queries}", "position": user.tolist()}
        yield asked | {"shuffled": is_shuffled, "candidates": candidates}


@pytest.mark.parametrize("exponent", [0.5, 1, 1.5])
@pytest.mark.parametrize(
    ("pages", "share_shuffled", "queries", "source"),
    [(500, 1, 500, "shuffled pages"), (1000, 0, 4, "results that moved")],
)
def test_the_bias_is_found_from_users_all_over_a_city(
    tmp_path, exponent, pages, share_shuffled, queries, source
):
    file = write_lines(tmp_path / "log", city_log(pages, exponent, share_shuffled, queries))
    bias = read_labelled(file).bias
    assert bias.exponent == pytest.approx(exponent, abs=0.15)
    assert bias.basis.endswith(f"from {source}")


def test_a_tenth_of_shuffled_pages_shows_a_bias_that_is_not_the_usual(tmp_path):
    bias = read_labelled(write_lines(tmp_path / "log", city_log(4000, 0.5, 0.1, 40))).bias
    assert bias.exponent == pytest.approx(0.5, abs=0.1)
    assert "from shuffled pages" in bias.basis


@pytest.mark.parametrize(("first_pages", "is_whole"), [(2000, False), (10, True)])
def test_a_log_is_read_for_its_bias_until_that_is_sure(
    tmp_path, monkeypatch, first_pages, is_whole
):
    monkeypatch.setattr("h2ce.data.clicks._FIRST_PAGES", first_pages)
    file = write_lines(tmp_path / "log", [*log(first_pages, 0.5, noise=3), *log(300, 3, noise=3)])
    bias = read_labelled(file, reading=reading_of("rating")).bias
    assert (bias.exponent == pytest.approx(0.5, abs=0.1)) != is_whole


def test_counts_show_the_bias_as_single_showings_do(tmp_path):
    rows = [("Sol", 1, 1000, 400), ("Sol", 4, 3000, 600), ("Mar", 1, 90, 9), ("Mar", 9, 900, 30)]
    keys = "name", "shown_at", "views", "clicks"
    counts = [dict(zip(keys, row, strict=True), query="bar") for row in rows]
    assert read_labelled(write_lines(tmp_path / "log", counts)).bias.exponent == 0.5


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


def test_a_place_that_moves_down_when_it_closes_says_nothing_of_the_bias(tmp_path):
    random, pages = Random(0), []
    for _ in range(3000):
        places = [{"id": number, "open_now": random.random() < 0.5} for number in range(6)]
        places.sort(key=lambda place: random.gauss(-place["open_now"], 0.5))
        for rank, place in enumerate(places, 1):
            chance = rank**-0.5 * (0.6 if place["open_now"] else 0.05)
            place |= {"shown_at": rank, "clicked": random.random() < chance}
        pages.append({"query": "bar", "candidates": places})
    assert read_labelled(write_lines(tmp_path / "log", pages)).bias.exponent == pytest.approx(
        0.5, abs=0.1
    )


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


def test_a_table_reads_as_json_lines_do(tmp_path):
    requests = [each | {"weight": 1 + n % 3} for n, each in enumerate(log(30))]
    with (tmp_path / "log.csv").open("w") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["Session ID", "Query", "Name", "Rating", "Rank", "Clicked", "Weight"])
        for number, each in enumerate(requests):
            for c in each["candidates"]:
                cells = c["name"], c["rating"], c["shown_at"], "Yes" * c["clicked"]
                table.writerow([number, each["query"], *cells, f"{each['weight']},0"])
    with pytest.raises(InvalidRequestError, match=r"line 2 needs a `shown_at`.*--column shown_at="):
        read_labelled(tmp_path / "log.csv")
    lines = read_labelled(write_lines(tmp_path / "log.jsonl", requests))
    rows = read_labelled(tmp_path / "log.csv", reading=Reading({"shown_at": "rank"}))
    assert rows.bias == lines.bias
    np.testing.assert_equal(*([each.judgements for each in f.requests] for f in (rows, lines)))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("by_result", [True, False])
def test_a_warehouses_export_reads_as_pages_do(tmp_path, suffix, by_result):
    pages = [each | {"position": {"lat": 41.1, "lon": -8.6}} for each in log(30)]
    for place in (place for each in pages for place in each["candidates"]):
        place |= {"lat": 41.2, "lon": -8.5, "open_now": place["rating"] > 3, "weight": 2}
    results = [
        {"session_id": number, "query": each["query"], "user": each["position"]} | place
        for number, each in enumerate(pages)
        for place in each["candidates"]
    ]
    records, file = results if by_result else pages, tmp_path / f"export.{suffix}"
    if suffix == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), file)
    else:
        write_lines(file, records)
    read, expected = read_labelled(file), read_labelled(write_lines(tmp_path / "pages", pages))
    assert read.bias == expected.bias
    for ours, theirs in zip(read.requests, expected.requests, strict=True):
        np.testing.assert_equal(ours.judgements, theirs.judgements)
        assert ours.request.position == theirs.request.position
        for key in ("name", "rating", "lat", "lon", "open_now"):
            assert len({tuple(c[key] for c in r.request.candidates) for r in (ours, theirs)}) == 1


def rows_of(pages):
    return [
        {"query_id": number, "query": page["query"]} | place
        for number, page in enumerate(pages)
        for place in page["candidates"]
    ]


@pytest.mark.parametrize("by_result", [True, False])
def test_what_the_user_did_does_not_hide_the_bias(tmp_path, by_result):
    pages, reading = log(1000, 1.5), reading_of("rating")
    expected = read_labelled(write_lines(tmp_path / "plain", pages), reading=reading).bias
    for place in (place for each in pages for place in each["candidates"]):
        place |= dict.fromkeys(["is_clicked", "booked", "viewed"], place.pop("clicked"))
    file = write_lines(tmp_path / "log", rows_of(pages) if by_result else pages)
    assert read_labelled(file, reading=reading).bias == expected


def test_a_result_is_not_taken_for_a_list_of_its_features(tmp_path):
    rows = [row | {"features": [{"name": "bm25"}]} for row in rows_of(log(1, exponent=0))]
    [page] = read_labelled(write_lines(tmp_path / "log", rows)).requests
    assert [place["name"] for place in page.request.candidates] == ["Sol"] * 5


def test_a_query_under_another_key_is_asked_for(tmp_path):
    row = {"query_id": 1, "keywords": "bar", "name": "Sol", "shown_at": 1, "clicked": True}
    with pytest.raises(InvalidRequestError, match="--column query=keywords"):
        read_labelled(write_lines(tmp_path / "log", [row]))


def test_a_parquet_files_times_are_read_as_text(tmp_path):
    at = pyarrow.scalar(1, pyarrow.timestamp("ns", "Europe/Lisbon"))
    rows = [row | {"day": date(2026, 12, 1), "query_id": at} for row in rows_of(log(1, 0))]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "log.parquet")
    [(_, request, _)] = read_labelled(tmp_path / "log.parquet").requests
    assert (request.fields["day"], request.id) == ("2026-12-01", "1970-01-01 00:00:00.000000001")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("query,name,relevance,rank,clicked\nbar,Sol,9.1,1,yes", "line 2 needs a `shown_at`"),
        ("query_id,search_term,name,shown_at,clicked\n1,bar,Sol,1,1", "query=search_term"),
        ("query,name,label,shown_at,clicked\nbar,Sol,,1,1\nbar,Mar,2,2,0", "2 needs a `label`"),
        ("query,name,rating,shown_at,clicked\nbar,Sol,4,1,1\nbar,Mar,9,2,0", "line 3: .*rating"),
    ],
)
def test_a_wrong_table_is_refused_at_its_own_line(tiny_reranker, tmp_path, table, cause):
    (file := tmp_path / "log.csv").write_text(table)
    with pytest.raises(InvalidRequestError, match=cause):
        Evaluation(file, Settings([0])).run(tiny_reranker)


def test_the_users_position_in_a_row_is_read_or_asked_for(tmp_path):
    row = {"query": "bar", "name": "Sol", "lat": 41.2, "lon": -8.5, "shown_at": 1, "clicked": True}
    rows = row, row | {"shown_at": 2, "clicked": False}
    here = {"lat": 41.1, "lon": -8.6}
    file = write_lines(tmp_path / "log", [row | {"position": here} for row in rows])
    with pytest.raises(InvalidRequestError, match=r"two positions.*user_lat=position\.lat"):
        read_labelled(file)
    own = write_lines(tmp_path / "own", [row | {"user_location": here} for row in rows])
    assert read_labelled(own).requests[0].request.position == (41.1, -8.6)
    named = Reading({"user_lat": "position.lat", "user_lon": "position.lon"})
    request = read_labelled(file, reading=named).requests[0].request
    assert (request.position, request.candidates[0]["lat"]) == ((41.1, -8.6), 41.2)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"clicked": True}, "needs a `shown_at`"),
        ({"shown_at": 0}, "from 1, not '0'"),
        ({"shown_at": "2026-12-01T10:00"}, "its rank on the page"),
        ({"shown_at": 1.5}, "its rank on the page"),
        ({"shown_at": 1}, "shown at 1, and so is another"),
        ({"shown_at": 2, "clicked": "maybe"}, "`clicked` must be true or false"),
        ({"shown_at": 2, "weight": -1}, "`weight` must be a number, 0 or more"),
    ],
)
def test_a_wrong_log_is_refused_with_its_line_and_the_cause(tmp_path, second, cause):
    wrong = {"query": "bar", "candidates": [{"shown_at": 1, "clicked": 1}, second]}
    with pytest.raises(InvalidRequestError, match=f"line 2: candidate 1.*{cause}"):
        read_labelled(write_lines(tmp_path / "log", [*log(1), wrong]))


def test_a_log_may_count_from_0_and_hold_the_search_engines_own_relevance(tmp_path):
    (table := tmp_path / "log.csv").write_text(
        "query,name,relevance,shown_at,clicked\nbar,Sol,9.1,0,no\nbar,Mar,7.4,1,yes\n"
    )
    [each] = read_labelled(table, PositionBias(1)).requests
    assert (each.labels, list(each.judgements.examination)) == ([0, 1], [1, 0.5])


def test_labels_win_over_clicks_in_the_open(tmp_path, capsys):
    page = {"query": "bar", "candidates": [{"label": 3, "shown_at": 1, "clicked": 1, "Weight": 5}]}
    page["candidates"].append({"label": 0, "shown_at": 2})
    [each] = read_labelled(file := write_lines(tmp_path / "both", [page])).requests
    assert (each.labels, list(each.judgements.weights)) == ([3, 0], [5, 1])
    assert "--column label=" in capsys.readouterr().err
    assert read_labelled(file, reading=Reading({"label": ""})).requests[0].labels == [1, 0]


def test_a_key_that_the_format_reads_is_no_training_key(tmp_path):
    parcel = {"name": "Anvil", "weight": "heavy", "clicked": 7, "label": 1}
    file = write_lines(tmp_path / "parcels", [{"query": "anvil", "candidates": [parcel]}])
    [each] = read_labelled(file, PositionBias(1), reading_of("weight", "clicked")).requests
    assert (each.judgements.weights, each.judgements.examination) == ([1], None)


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
