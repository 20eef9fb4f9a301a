"""From a request to text, numbers and token ids."""

import json
import shutil

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError, ModelError
from h2ce.api.limits import FEATURE_BOUND
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.pipeline.vocabulary import Vocabulary
from tests import reference
from tests.rendering import each_candidate
from tests.support import PROJECT, with_config
from tests.tiny_models import tiny_tokenizer

FILMS = PROJECT / "client" / "films.toml"


def render(format, candidate, query="cafe", position=None):
    request = EncodedRequest.from_arguments(query, [candidate], position)
    return each_candidate(Renderer(load_format(format))(request))[0]


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "name": st.text(max_size=70),
            "categories": st.lists(st.text(max_size=5), max_size=12),
            "address": st.text(max_size=70),
            "distance_km": st.floats(-5, 400) | st.sampled_from(reference.POISS_KM),
            "rating": st.floats(-1, 12) | st.sampled_from(reference.POISS_SCORES),
        },
    )
)
def test_poiss_text_is_what_the_model_was_trained_on(place):
    assert render("poiss", place).text == reference.poiss_text(place)


def test_the_three_bucket_vocabularies_share_no_word():
    numbers = [field for field in load_format("h2ce").fields if hasattr(field, "buckets")]
    words = [{w for bucket in field.buckets for w in bucket.words.split()} for field in numbers]
    assert len(words) == 3
    assert len(set.union(*words)) == sum(map(len, words))


@pytest.mark.parametrize("key", ["distance_km", "rating", "review_count"])
def test_a_missing_number_differs_from_zero_and_equals_null(key):
    absent, null, zero = (
        render("h2ce", {"name": "Sol"} | extra) for extra in ({}, {key: None}, {key: 0})
    )
    assert absent == null
    assert absent.text != zero.text
    assert absent.numbers != zero.numbers


def test_extreme_numbers_are_bounded():
    numbers = render("h2ce", {"distance_km": 1e300, "review_count": 1e300}).numbers
    assert [value for value, _ in numbers] == [FEATURE_BOUND, 0, FEATURE_BOUND]


def test_distance_comes_from_the_strongest_source():
    paris, london = {"lat": 48.8566, "lon": 2.3522}, {"lat": 51.5074, "lon": -0.1278}
    in_london = "cafe; Position: 51.5074, -0.1278"

    def distance(*arguments):
        return render("h2ce", *arguments).numbers[0]

    assert distance(paris, in_london) == pytest.approx(distance({"distance_km": 343.56}), abs=1e-4)
    assert distance(paris, "cafe", london) == distance(paris, in_london)
    assert distance(paris, in_london, paris) == distance({"distance_km": 0})
    assert distance(paris | {"distance_km": 2}, in_london) == distance({"distance_km": 2})
    assert distance(paris) == distance({})


def test_a_declared_format_renders_its_own_fields():
    film = {"title": "Salt Road", "genres": ["drama", "war"], "year": 1961, "votes": 12000}
    rendered = render(FILMS, film)
    assert rendered.text == "Salt Road; drama, war; Year: 1961; famous"
    assert [present for _, present in rendered.numbers] == [0, 1]
    with pytest.raises(InvalidRequestError, match="candidate 0: `title` is required"):
        render(FILMS, {"year": 1961})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("max_items", "max_item", "unknown field `max_item`"),
        ("version = 1", "version = 3", "version 3"),
        ("under = 100,", "under = 99999,", "bounds must rise"),
        ('{ words = "famous" }', '{ under = 0, words = "famous" }', "the last has none"),
        ("max = 10", "max = -1", "`min` is above `max`"),
        ('key = "title"', 'key = "distance_km"', "must be numbers"),
        ('key = "year"', 'key = "votes"', "declared twice"),
        ('key = "year"', 'key = "label"', "training target"),
        ('name = "films"', "name = films", "films.toml"),
    ],
)
def test_a_faulty_format_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    (path := tmp_path / "films.toml").write_text(FILMS.read_text().replace(old, new))
    with pytest.raises(ModelError, match=cause):
        load_format(path)


@pytest.fixture(scope="module", params=[reference.MULTILINGUAL, reference.BERT])
def pretrained(request):
    return request.param, load_model(request.param, "h2ce").tokenizer


def test_a_long_field_is_cut_and_everything_else_survives(pretrained):
    name, tokenize = pretrained
    place = {"name": "sol", "address": "street " * 5000, "distance_km": 2, "review_count": 5}
    tokens = tokenize(EncodedRequest.from_arguments("best cafe", [place]))
    decode = reference.tokenizer_of(name).decode

    assert tokens.truncated[0]
    assert tokens.sequences.lengths[0] == 256
    assert all(word in decode(tokens.sequences.token_ids) for word in ("best cafe", "sol", "few"))
    assert 2 * tokens.pair_sides.lengths[0] + len(tokens.pair_query) < 256
    assert all(word in decode(tokens.pair_sides.token_ids) for word in ("sol", "nearby", "few"))


@pytest.mark.parametrize("typed", ["</s>", "＜/s＞", "<s>", "<pad>", "[SEP]", "[CLS]", "[PAD]"])
def test_a_typed_special_token_is_ordinary_text(pretrained, typed):
    name, tokenize = pretrained
    tokens = tokenize(EncodedRequest.from_arguments(typed, [f"Sol {typed}{typed} Bar"]))
    theirs = reference.tokenizer_of(name)
    special = set(theirs.all_special_ids) - {theirs.unk_token_id}
    assert not special & {*tokens.pair_query, *tokens.pair_sides.token_ids}


def test_padding_and_truncation_baked_into_a_tokenizer_are_ignored(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.enable_padding(length=128, pad_id=1)
    tokenizer.enable_truncation(128)
    tokenizer.save(str(path := tmp_path / "tokenizer.json"))
    assert json.loads(path.read_text())["truncation"]["max_length"] == 128

    tokenize = RequestTokenizer(load_format("text"), Vocabulary(path), 256)
    tokens = tokenize(EncodedRequest.from_arguments("cafe", ["bar", " ".join(["bar"] * 200)]))
    assert tokens.sequences.lengths.tolist() == [6, 205]


def test_keys_that_the_format_does_not_read_may_hold_anything():
    extras = {"bm25": float("nan"), "thumbnail": b"\xff", "raw": {"a": [None]}}
    assert render("h2ce", {"name": "Sol"} | extras) == render("h2ce", "Sol")
    assert render("poiss", {"id": "a"}) == render("poiss", {})


def test_the_words_for_a_missing_number_are_not_used_for_a_present_one(tmp_path):
    (path := tmp_path / "format.toml.txt").write_text(
        'version = 1\nname = "shop"\n[[fields]]\nkind = "number"\nkey = "price"\n'
        'missing = "no price"\ntransform = { function = "log1p" }'
    )
    assert [render(path, each).text for each in ({"price": 3}, {})] == ["", "no price"]


def test_a_stored_format_keeps_the_fields_that_it_had(tiny_checkpoint, tmp_path):
    released = load_format(PROJECT / "tests/cases/h2ce-0.2.0.toml")
    extended = load_format(PROJECT / "client/places_with_hours.toml")
    assert (extended.version, extended.fields[:-2]) == (1, released.fields)

    stored = shutil.copytree(tiny_checkpoint, tmp_path / "stored")
    with_config(stored, format=msgspec.to_builtins(released))
    assert load_model(stored, "h2ce").config.format == released
    assert load_model(stored, "h2ce", to_train=True).config.format == load_format("h2ce")
    assert load_model(tiny_checkpoint, extended, to_train=True).config.format == extended
