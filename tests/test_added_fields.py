"""Booleans, and going on from a checkpoint to a format that adds to its own."""

from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from h2ce import InvalidRequestError, ModelError, Reranker
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import BooleanField, load_format
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.train.recipe import Recipe
from h2ce.train.run import train
from tests.places import invented_places
from tests.rendering import each_candidate
from tests.support import PROJECT, assert_same_ranking, h2ce, write_lines

H2CE, WIDER = load_format("h2ce"), PROJECT / "client/places_with_hours.toml"
OPEN_FIRST = replace(H2CE, name="open", fields=(BooleanField("open_now"), *H2CE.fields))
STILL = Recipe(0.1, 0.1, learning_rate=1e-12, head_learning_rate=0)


def rendered(value):
    format = replace(H2CE, fields=(H2CE.fields[0], BooleanField("open", yes="open", no="shut")))
    request = EncodedRequest.from_arguments("bar", [{"name": "Sol", "open": value}])
    [candidate] = each_candidate(Renderer(format)(request))
    return candidate.text, candidate.numbers


def test_yes_no_and_unknown_all_differ_however_they_are_written():
    assert all(rendered(each) == ("Sol; open", [(1, 1)]) for each in (True, 1, "TRUE", " yes"))
    assert all(rendered(each) == ("Sol; shut", [(-1, 1)]) for each in (False, 0.0, "f", "No"))
    assert rendered(None) == rendered("") == ("Sol", [(0, 0)])
    with pytest.raises(InvalidRequestError, match="candidate 0: `open` must be true or false"):
        rendered(2)


@pytest.mark.parametrize(("format", "added"), [(OPEN_FIRST, {"open_now": True}), (WIDER, {})])
def test_training_starts_from_the_same_scores(
    tiny_checkpoint, tiny_reranker, labelled_file, tmp_path, format, added
):
    train(load_model(tiny_checkpoint, format, to_train=True), labelled_file, tmp_path, STILL)
    places = [place | added for place in invented_places(9)]
    rankings = (
        each.rerank("bar", places, exact=True) for each in (Reranker(tmp_path), tiny_reranker)
    )
    assert_same_ranking(*rankings)


def test_the_releases_checkpoint_takes_a_field(tmp_path):
    stored = Path(__file__).with_name("version_1")
    own = load_format(stored / "format.toml")
    wider = replace(own, fields=(*own.fields, BooleanField("open_now")))
    assert (
        load_model(stored / "checkpoint", wider, to_train=True).scorer(Stage.PAIRWISE).channels
        == len(own.channels) + 1
    )


def test_the_field_is_learned_and_read_from_a_catalogue(tiny_checkpoint, tmp_path):
    random, requests = Random(0), []
    for seed in range(80):
        places = [p | {"open_now": random.random() < 0.5} for p in invented_places(6, seed)]
        labelled = [place | {"label": int(place["open_now"])} for place in places]
        requests.append({"query": "bar", "candidates": labelled})
    file, out = write_lines(tmp_path / "open.jsonl", requests), tmp_path / "out"
    options = "--format", WIDER, "--epochs=3", "--pairwise-epochs=3", "--head-learning-rate=3e-3"
    assert h2ce("train", tiny_checkpoint, file, out, *options).returncode == 0

    (catalogue := tmp_path / "x.csv").write_text("name,Open Now,phone\nShut,no,1\nAjar,yes,2\n")
    done = h2ce("rerank", "--places", catalogue, "--query=bar", "--model", out)
    assert done.stdout.index("Ajar") < done.stdout.index("Shut")
    assert done.stderr.count("columns not read: phone (")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fields": H2CE.fields[:-1]}, "lacks the field `review_count`"),
        ({"fields": H2CE.fields[::-1]}, "reorders the fields"),
        ({"fields": (replace(H2CE.fields[0], label="N"), *H2CE.fields[1:])}, "the field `name`"),
        ({"separator": "|"}, "changes `separator`"),
    ],
)
def test_a_format_that_does_more_than_add_is_refused(tiny_checkpoint, changes, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(tiny_checkpoint, replace(H2CE, **changes), to_train=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "h3ce"', "`extends` must be one of"),
        ('extends = "h2ce"\n[[fields]]\nkind = "bool"\nkey = "a"', "line 4: .*'bool'"),
        (
            'extends = "h2ce"\n\n[[fields]]\nkind = "boolean"\nkey = "a"\nyse = ""',
            "line 5: .*`yse`",
        ),
        ('extends = "h2ce"\n[[fields]]\nkind = "boolean"\nkey = "rating"', "declared twice"),
        ("fields = [", "line 3|end of document"),
    ],
)
def test_a_wrong_format_file_is_refused_with_the_line_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "x.toml").write_text(f'version = 1\nname = "x"\n{text}')
    with pytest.raises(ModelError, match=cause):
        load_format(path)
