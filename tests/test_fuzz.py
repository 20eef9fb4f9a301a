"""Whatever our parsers are given, they read it or refuse it. They never fail in another way."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from h2ce import InvalidRequestError, ModelError
from h2ce.api.limits import FEATURE_BOUND
from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.files.labels import read_labelled
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.request import EncodedRequest
from tests.places import invented_places
from tests.support import PROJECT

MANY = settings(max_examples=250)
FIELDS = "name categories address lat lon distance_km rating review_count label id text"
OTHERS = "lng distance geometry properties features names type query candidates position"
KEYS = st.sampled_from(f"{FIELDS} {OTHERS}".split())
TEXT = st.text(st.characters(), max_size=8) | st.text("019.,-e km/5(", max_size=8)
WORDS = st.sampled_from(
    ["Feature", "FeatureCollection", "nan", "; Position: 1,2", "\ud83d", "1e999"]
)
NUMBERS = st.floats() | st.integers(-5, 99) | st.just(10**400)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT | WORDS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(KEYS | st.just("coordinates"), inner)
    ),
    max_leaves=4,
)
PLACES = st.dictionaries(KEYS, VALUES, max_size=3)
FILMS = (PROJECT / "client/films.toml").read_text().splitlines()
TOML_VALUES = '0 -1 1e308 1e-320 nan inf true "" "x" "number" "distance_km" [] [{}] {} 2020-01-01'


@pytest.fixture(scope="module")
def tokenize(tiny_backbone):
    return load_model(tiny_backbone, "h2ce").tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_scorable(tokens, count):
    assert len(tokens.sequences.lengths) == count
    assert (tokens.sequences.lengths <= 256).all()
    assert (np.abs(tokens.sequences.numbers) <= FEATURE_BOUND).all()


@MANY
@given(TEXT | WORDS, st.lists(PLACES | VALUES, max_size=2), st.none() | VALUES, st.none() | VALUES)
def test_arguments(tokenize, query, candidates, position, top_k):
    for arguments in ((), (position,), (None, top_k)):
        with suppress(InvalidRequestError):
            request = EncodedRequest.from_arguments(query, candidates, *arguments)
            assert_scorable(tokenize(request), len(candidates))


@MANY
@given(PLACES, st.integers(0, 60), st.binary(max_size=2), st.tuples(st.floats(), st.floats()))
def test_tensors(tokenize, place, at, noise, position):
    whole = json.dumps(place).encode()
    tensors = {
        "QUERY": np.array([b"bar"], object),
        "CANDIDATES": np.array([whole[:at] + noise + whole[at:]], object),
    }
    for extra in ({}, {"POSITION": np.array(position)}, {"QUERY": np.array([noise], object)}):
        with suppress(InvalidRequestError):
            assert_scorable(tokenize(EncodedRequest.from_tensors(tensors | extra)), 1)


@MANY
@given(st.integers(0, len(FILMS) - 1), st.sampled_from(TOML_VALUES.split()), st.integers(0, 6))
def test_format_files(folder, line, value, which):
    parts = FILMS[line].split("= ")
    which = min(which + 1, len(parts) - 1)
    tail = (
        parts[which].partition(",")[1:] if "," in parts[which] else [" }" * parts[which].count("}")]
    )
    changed = "= ".join([*parts[:which], value + "".join(tail), *parts[which + 1 :]])
    (path := folder / "format.toml").write_text(
        "\n".join([*FILMS[:line], changed, *FILMS[line + 1 :]])
    )
    films = [place | {"title": "Alien", "votes": 1e300, "year": 0} for place in invented_places(2)]
    with suppress(ModelError, InvalidRequestError):
        rendered = Renderer(load_format(path))(EncodedRequest.from_arguments("space", films))
        assert (np.abs(rendered.numbers) <= FEATURE_BOUND).all()


@MANY
@given(st.lists(PLACES, max_size=2), st.none() | VALUES)
def test_json_files(folder, tokenize, places, position):
    named = [{"name": "Sol", "label": 1} | place for place in places]
    with suppress(InvalidRequestError):
        (path := folder / "places.json").write_text(json.dumps(named))
        read = read_catalogue(path)
        assert_scorable(tokenize(EncodedRequest.from_arguments("bar", read)), len(read))
    with suppress(InvalidRequestError):
        path.write_text(json.dumps({"query": "bar", "candidates": named, "position": position}))
        [labelled] = read_labelled(path).requests
        assert_scorable(tokenize(labelled.request.encoded()), len(places))


@MANY
@given(st.lists(KEYS, max_size=3), st.text('019.,,,;"\n\r\0 é-ek', max_size=16))
def test_tables(folder, headings, body):
    (path := folder / "places.csv").write_text(f"{','.join(['name', *headings])}\nSol,{body}")
    with suppress(InvalidRequestError):
        assert read_catalogue(path)[0]["name"] == "Sol"
    with suppress(InvalidRequestError):
        assert all(each.labels for each in read_labelled(path).requests)
