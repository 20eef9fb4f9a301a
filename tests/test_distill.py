"""`h2ce distill`, from a file of requests to a checkpoint."""

import json
from dataclasses import replace

import pytest

from h2ce import InvalidRequestError, ModelError, Reranker
from h2ce.distill import run
from h2ce.distill.requests import Split
from h2ce.distill.run import distill
from h2ce.distill.settings import Settings
from h2ce.distill.student import load_student
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.layout import Stage
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.run import train
from tests.places import invented_places, varied_requests
from tests.support import QUICK_DISTILLING, h2ce, write_lines
from tests.tiny_models import save_tiny

PLACES = invented_places(60, seed=999)


def test_the_command_reports_and_leaves_the_model_itself_as_it_was(
    tiny_checkpoint, tiny_reranker, varied_file, tmp_path
):
    options = "--layers=1", "--max-loss=4", "--learning-rate=3e-3", "--contenders=3"
    done = h2ce("distill", tiny_checkpoint, varied_file, tmp_path / "out", *options)
    assert done.returncode == 0, done.stderr
    rows = [line.split()[0] for line in done.stdout.splitlines() if line.startswith("  ")]
    assert rows == ["Arithmetic", "Time", "Agreement", "nDCG@5", "nDCG@1"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]

    reranker, exact = Reranker(tmp_path / "out"), tiny_reranker.rerank("nearest bar", PLACES)
    assert replace(reranker.rerank("nearest bar", PLACES, exact=True), model=exact.model) == exact
    ranking = reranker.rerank("nearest bar", PLACES)
    assert len(ranking.preferences) == 3
    assert exact[0].index in [result.index for result in ranking if result.stage]
    assert sum(result.stage > 0 for result in ranking) < len(PLACES) / 2


def test_a_stopped_run_goes_on_to_the_same_screen(
    tiny_checkpoint, tiny_cascade, varied_file, tmp_path, monkeypatch
):
    arguments = load_model(tiny_checkpoint), varied_file, tmp_path / "out", QUICK_DISTILLING
    step, taught, steps = StageTraining._step, run.taught, []

    def stopping(training, state, *more):
        steps.append(state.record.steps)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return step(training, state, *more)

    monkeypatch.setattr(StageTraining, "_step", stopping)
    with pytest.raises(KeyboardInterrupt):
        distill(*arguments, resources=Resources(save_every_seconds=0))
    monkeypatch.setattr(run, "taught", lambda _, *more: taught(None, *more))  # It has no engine.
    distill(*arguments)

    assert steps[:8] == [0, 1, 2, 3, 4, 5, 5, 6]
    screens = (folder / "screen.safetensors" for folder in (tmp_path / "out", tiny_cascade))
    assert len({path.read_bytes() for path in screens}) == 1


def test_a_plain_model_needs_no_labels_and_may_have_a_student(tmp_path):
    model = load_model(save_tiny(tmp_path / "plain", num_hidden_layers=4), "text")
    small = save_tiny(tmp_path / "small", hidden_size=16, intermediate_size=32)
    words = ["cafe", "bar", "pharmacy", "best", "street", "walk", "drive"]
    texts = [f"{first} {second}" for first in words for second in words]
    path = write_lines(
        tmp_path / "requests.jsonl",
        [{"query": f"bar {n}", "candidates": texts} for n in range(100)],
    )
    settings = replace(QUICK_DISTILLING, layers=None, max_loss=0, epochs=1)
    arguments = model, path, tmp_path / "out"
    with pytest.raises(ModelError, match=r"no screen saves work within a loss of 0\."):
        distill(*arguments, replace(settings, learning_rate=1), load_model(small, "text"))
    assert not (tmp_path / "out").exists()

    report = distill(*arguments, replace(settings, max_loss=50), load_model(small, "text"))
    assert (report.quality, report.has_stage_2) == ({}, False)
    assert load_model(tmp_path / "out").config.screen_encoder.width == 16
    reranker = Reranker(tmp_path / "out")
    assert {result.stage for result in reranker.rerank("bar", texts)} == {0, 1}
    plain = Reranker(tmp_path / "plain", "text").rerank("bar", texts)
    assert replace(reranker.rerank("bar", texts, exact=True), model=plain.model) == plain


def test_a_students_own_screen_is_the_start_whatever_its_format(tiny_backbone, tiny_cascade):
    model = load_model(tiny_backbone, "poiss")
    student = load_student(str(tiny_cascade), model)
    screen = run._with_screen(model, student, Settings()).scorer(Stage.SCREEN)
    assert screen.encoder.layers[0].expand.weight.equal(
        student.scorer(Stage.SCREEN).encoder.layers[0].expand.weight
    )
    assert screen.head.fuse.weight.shape == (32, 32)


def test_a_screen_that_could_not_work_is_refused_before_any_does(
    tiny_checkpoint, varied_file, tmp_path
):
    arguments = load_model(tiny_checkpoint), varied_file, tmp_path / "out"
    with pytest.raises(ModelError, match="over half as much"):
        distill(*arguments)
    with pytest.raises(ModelError, match="no more than"):
        distill(*arguments, replace(QUICK_DISTILLING, feed_forward=65))
    other = load_model("cross-encoder/ms-marco-MiniLM-L6-v2", "h2ce")
    with pytest.raises(ModelError, match="needs the model's tokenizer"):
        distill(*arguments, QUICK_DISTILLING, other)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("requests", "fault"),
    [
        (varied_requests(70), "too few"),
        (varied_requests(120, candidates=8), "too few to tell: .* 30 candidates"),
        (
            [
                each | {"query": f"Bar; Position: 1, {n}"}
                for n, each in enumerate(varied_requests(120))
            ],
            "too alike",
        ),
    ],
    ids=["few", "small", "alike"],
)
def test_requests_that_cannot_tell_are_refused(tmp_path, requests, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        Split.of(write_lines(tmp_path / "requests.jsonl", requests), None, seed=0)


@pytest.mark.parametrize(("count", "held_out"), [(3, None), (100, 50)])
def test_too_little_evidence_changes_no_setting(tiny_cascade, tmp_path, count, held_out):
    """Without labels, stage 2 could only be judged by itself, and would always ask for more."""
    requests = varied_requests(count, candidates=30)
    for place in (place for request in requests for place in request["candidates"]):
        del place["label"]
    model, file = load_model(tiny_cascade), write_lines(tmp_path / "requests.jsonl", requests)
    report = distill(model, file, tmp_path / "out", Settings(max_loss=4, tokens=2000))
    cascade = load_model(tmp_path / "out").config.cascade
    assert cascade.contenders == model.config.cascade.contenders
    assert (report and report.requests, cascade.screen.share) == (held_out, 0.4 if report else 0.2)


def test_no_query_is_both_taught_and_held_out(tiny_checkpoint, tmp_path):
    requests = varied_requests(120)
    requests += [each | {"query": each["query"].upper()} for each in requests]
    path = write_lines(tmp_path / "requests.jsonl", requests)
    for validation in (None, write_lines(tmp_path / "validation.jsonl", requests[:60])):
        split = Split.of(path, validation, seed=0)
        taught, held_out = ({request.query.lower() for _, request in side} for side in split)
        assert len(taught) + len(held_out) == len(taught | held_out) == 120

    lessons = split.lessons(load_model(tiny_checkpoint).tokenizer, tokens=200_000, seed=0)
    assert 195_000 < sum(len(each.token_ids) for each in lessons) < 202_000
    assert len({each.token_ids[:12].tobytes() for each in lessons}) >= 60


def test_training_fits_the_contenders_anew_and_leaves_out_a_stale_screen(
    tiny_cascade, labelled_file, tmp_path
):
    model, recipe = load_model(tiny_cascade), Recipe(epochs=0.2, pairwise_epochs=0.2, validations=1)
    validation = write_lines(tmp_path / "validation.jsonl", varied_requests(20, candidates=12))
    summary = train(model, labelled_file, tmp_path / "out", recipe, validation)
    trained = load_model(tmp_path / "out")
    assert summary.is_stage_2_judged
    assert (trained.config.cascade, trained.config.anchor) == (summary.cascade, summary.anchor)
    assert (trained.config.cascade.screen, Stage.SCREEN in trained.weights) == (None, False)
    assert "h2ce distill" in [*summary.lines()][-1]


def test_requests_that_lack_a_label_are_not_judged(tmp_path):
    requests = varied_requests(100)
    for request in requests[::2]:
        del request["candidates"][3]["label"]
    split = Split.of(write_lines(tmp_path / "requests.jsonl", requests), None, seed=0)
    assert {each and len(each.labels) for each in split.judgements(())} == {None, 40}


def test_a_screen_shares_stage_1s_token_vectors(tiny_cascade):
    model = load_model(tiny_cascade)
    screen, stage_1 = (model.scorer(stage).encoder.tokens.weight for stage in list(Stage)[:2])
    assert screen.data_ptr() == stage_1.data_ptr()
    assert json.loads((tiny_cascade / "checkpoint.json").read_text())["version"] == 3
