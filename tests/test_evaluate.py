import json
import math
import re
from itertools import permutations
from pathlib import Path

import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError, Reranker
from h2ce.evaluate.metrics import Scored, grades, measured_over_ties, ndcg, paired_difference
from h2ce.evaluate.orders import asymmetries, orders_in, stage_2_name
from h2ce.evaluate.run import Evaluation, Settings
from h2ce.evaluate.verdict import Verdict
from tests.places import invented_places, varied_requests
from tests.support import h2ce, write_lines


def labelled(labels, seed=0, **fields):
    places = invented_places(len(labels), seed)
    candidates = [place | {"label": label} for place, label in zip(places, labels, strict=True)]
    return {"query": "bar", "candidates": candidates} | fields


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    random = np.random.default_rng(0)
    requests = [
        labelled([2, *random.integers(3, size=11).tolist()], n, id=f"q {n}", language="de"[n % 2])
        for n in range(8)
    ]
    return write_lines(
        tmp_path_factory.mktemp("judged") / "dev.jsonl", [*requests, labelled([0], id="none")]
    )


def test_one_answer_holds_the_orders_that_separate_requests_give(tiny_reranker):
    places = invented_places(12) + invented_places(2)
    orders = orders_in(tiny_reranker.rerank("bar", places, top_k=14), [2, 5, 14, 20])
    assert orders["stage 1"] == tiny_reranker.rerank("bar", places, top_k=0).order
    for k in (2, 5, 14, 20):
        for half in (False, True):
            asked = tiny_reranker.rerank("bar", places, top_k=k, half_matrix=half)
            assert orders[stage_2_name(k, half)] == asked.order
    assert asymmetries(tiny_reranker.rerank("bar", places, half_matrix=True)).max() < 1e-6


def test_the_measures_equal_those_worked_by_hand(tiny_reranker, tmp_path):
    file = write_lines(tmp_path / "one.jsonl", [labelled([0, 1, 3, 0])])
    settings = Settings(top_ks=[2, 4], cutoff=3, relevant_from=2)
    [table] = Evaluation(file, settings).run(tiny_reranker).tables
    gain, ideal = 1 / math.log2(3) + 3 / 2, 3 + 1 / math.log2(3)
    expected = {"nDCG@3": 100 * gain / ideal, "MRR": 100 / 3, "P@1": 0, "P@3": 100 / 3}
    assert table.rows[0].measures == pytest.approx(expected)
    stage_1 = tiny_reranker.rerank("bar", invented_places(4), top_k=0).order
    assert table.stage_1_recall == {2: 100 * (2 in stage_1[:2]), 4: 100}


def test_a_server_gives_the_same_report_and_runs_that_trec_eval_reads(
    file, tiny_server, tiny_reranker, tmp_path
):
    options = ["--url", tiny_server.grpc_url, "--by", "language", "--runs", tmp_path, "--json"]
    report = json.loads(h2ce("evaluate", file, *options).stdout)
    own = Evaluation(file, Settings(by=["language"])).run(tiny_reranker)

    assert report["left_out"] == 1
    assert report["asymmetry"]["pairs"] == 8 * 45
    groups = [(table["group"], table["requests"]) for table in report["tables"]]
    assert groups == [(None, 8), ("d", 4), ("e", 4)]
    for served, in_process in zip(report["tables"], own.tables, strict=True):
        assert [row["measures"] for row in served["rows"]] == [r.measures for r in in_process.rows]
    by_files = ir_measures.calc_aggregate(
        [measure := ir_measures.nDCG @ 5],
        ir_measures.read_trec_qrels(str(tmp_path / "labels.qrels")),
        ir_measures.read_trec_run(str(tmp_path / "full-matrix-k10.run")),
    )
    assert 100 * by_files[measure] == pytest.approx(own.tables[0].rows[-1].measures["nDCG@5"])


def test_a_model_is_compared_with_an_earlier_run(file, tiny_backbone, tiny_server, tmp_path):
    before = Evaluation(file, Settings()).run(Reranker(tiny_backbone, "h2ce"), tmp_path)
    assert [row.run for row in before.tables[0].rows] == ["input order", "stage 1"]
    run = tmp_path / "stage-1.run"
    shown = h2ce("evaluate", file, "--url", tiny_server.grpc_url, "--against", run).stdout
    [line] = (line for line in shown.splitlines() if line.startswith("The compared run"))
    assert f"{before.tables[0].rows[1].measures['nDCG@5']:.2f}" in line

    whole = run.read_text()
    faults = {
        "lacks request q%207": whole.replace("q%207", "q8"),
        "ranks other candidates": whole + "q%200 Q0 stranger 1 99 x\n",
        "not a TREC run": "query,place\n",
    }
    for cause, text in faults.items():
        run.write_text(text)
        with pytest.raises(InvalidRequestError, match=cause):
            Evaluation(file, Settings(against=run))


@pytest.mark.parametrize(
    ("requests", "by", "cause"),
    [
        ([labelled([1]), labelled([1, None])], [], "line 2: candidate 1 needs a `label`"),
        ([labelled([0, 0])], [], "no request with a relevant candidate"),
        ([labelled([1])], ["intent"], "has a `intent` to group by"),
        ([{"query": "bar"}], [], "line 1: .*`candidates`"),
    ],
)
def test_a_file_that_cannot_be_judged_is_refused(tmp_path, requests, by, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        Evaluation(write_lines(tmp_path / "bad.jsonl", requests), Settings(by=by))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=9), st.sampled_from([0.25, 1e-7, 1e9]))
def test_ndcg_does_not_depend_on_the_unit_of_the_labels(labels, unit):
    order = [list(range(len(labels)))]
    scaled = grades([[label * unit for label in labels]])
    assert ndcg(5, scaled, order) == pytest.approx(ndcg(5, [labels], order), abs=0.1)


def test_the_interval_is_paired_and_as_wide_as_theory_says():
    random = np.random.default_rng(0)
    baseline, gains = random.uniform(0, 100, 400), random.normal(1, 2, 400)
    found, margin = paired_difference(baseline + gains, baseline), 1.96 * gains.std() / 20
    assert [found.low, found.high] == pytest.approx(gains.mean() + margin * np.r_[-1, 1], abs=0.02)
    assert str(paired_difference(baseline, baseline)) == "+0.00 (+0.00 to +0.00)"


@pytest.mark.parametrize("name", ["ties-first", "ties-last"])
def test_a_model_gains_nothing_from_where_the_file_has_equal_candidates(
    tiny_reranker, tmp_path, name
):
    file = Path(__file__).with_name("cases") / f"{name}.jsonl"
    by_chance = 100 * np.mean(1 / np.log2([2, 3, 4, 5]))
    report = Evaluation(file, Settings()).run(tiny_reranker, tmp_path)
    assert [row.measures["nDCG@5"] for row in report.tables[0].rows[1:]] == pytest.approx(
        [by_chance] * 5
    )
    again = Evaluation(file, Settings([0], against=tmp_path / "stage-1.run")).run(tiny_reranker)
    assert again.verdicts[1].rival_ndcg == pytest.approx(by_chance)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=5))
def test_ties_score_the_mean_of_every_order_that_they_allow(candidates):
    scores, labels = zip(*candidates, strict=True)
    orders = [
        o for o in permutations(range(len(scores))) if [scores[i] for i in o] == sorted(scores)
    ]
    found = measured_over_ties(ir_measures.nDCG @ 3, [labels], [Scored(orders[0], scores)])
    assert found == pytest.approx(ndcg(3, [labels] * len(orders), orders).mean())


@pytest.mark.parametrize(
    ("gain", "spread", "count", "words"),
    [
        (5, 10, 100, "is better than"),
        (-5, 10, 100, "is worse than"),
        (0, 1, 100, "within a point"),
        (2, 20, 100, "too few .* about [78]\\d0 would show a difference of 2.0"),
        (50, 0, 10, "too few to tell whether the model is better than the log.$"),
    ],
)
def test_a_verdict_says_whether_the_requests_are_enough(gain, spread, count, words):
    ndcgs = {"model": gain + spread * np.resize([-1.0, 1.0], count), "log": np.zeros(count)}
    verdict = Verdict.of("model", "log", ndcgs, np.ones(count))
    assert re.search(words, verdict.in_words("the log", count, "pages"))


def test_without_the_details_only_the_served_ranking_is_asked_for(file, tiny_cascade):
    reranker = Reranker(tiny_cascade)
    brief, full = (Evaluation(file, Settings(details=own)).run(reranker) for own in (False, True))
    assert [row.run for row in brief.tables[0].rows] == ["input order", "cascade"]
    assert brief.verdicts == full.verdicts


def test_without_ids_a_run_still_meets_its_own_requests_and_no_others(tiny_reranker, tmp_path):
    requests = [labelled([1, 0, 0]), *(labelled([0, 2, 1], n, query=f"bar {n}") for n in range(4))]
    file, run = write_lines(tmp_path / "a.jsonl", requests), tmp_path / "runs/stage-1.run"
    Evaluation(file, Settings([0])).run(tiny_reranker, run.parent)
    fewer = Evaluation(file, Settings([0], relevant_from=2, against=run))
    _, earlier, now = fewer.run(tiny_reranker).tables[0].rows
    assert earlier.measures == now.measures
    assert str(now.gain) == "+0.00 (too few requests)"
    with pytest.raises(InvalidRequestError, match="would be written over"):
        fewer.run(tiny_reranker, run.parent)
    with pytest.raises(InvalidRequestError, match="lacks request"):
        Evaluation(write_lines(tmp_path / "b.jsonl", requests[::-1]), Settings(against=run))


def test_the_trees_learn_the_numbers_that_an_untrained_backbone_ignores(tiny_backbone, tmp_path):
    requests = varied_requests(90, candidates=10)
    train, test = (
        write_lines(tmp_path / name, own)
        for name, own in (("a", requests[:60]), ("b", requests[60:]))
    )
    evaluation = Evaluation(test, Settings([0], tree=train))
    [table] = evaluation.run(Reranker(tiny_backbone, "h2ce"), tmp_path / "runs").tables
    ndcg = {row.run: row.measures["nDCG@5"] for row in table.rows}
    assert ndcg["trees"] > 95 > 85 > ndcg["stage 1"]
    assert (tmp_path / "runs/trees.run").exists()
    with pytest.raises(InvalidRequestError, match="other requests"):
        Evaluation(test, Settings(tree=test))
