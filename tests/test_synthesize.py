import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from h2ce import InvalidRequestError
from h2ce.synthesize.catalogue import Place, read_catalogue
from h2ce.synthesize.rules import TOP_LABEL, Intent, label
from h2ce.synthesize.run import synthesize
from h2ce.synthesize.wording import LANGUAGES
from tests.places import invented_places
from tests.support import data_file, write_lines

KM, STARS, REVIEWS = st.floats(0, 2e4), st.floats(0, 5), st.integers(0, 10**6)


@given(st.sampled_from(Intent), KM, KM, STARS, STARS, REVIEWS)
def test_nearer_and_better_rated_is_never_worse(intent, km_a, km_b, stars_a, stars_b, reviews):
    better = label(intent, min(km_a, km_b), max(stars_a, stars_b), reviews)
    worse = label(intent, max(km_a, km_b), min(stars_a, stars_b), reviews)
    assert 0 < worse <= better <= TOP_LABEL


def test_best_needs_reviews_behind_its_rating_and_a_sensible_distance():
    proven = label(Intent.BEST, 2, 4.6, 800)
    assert proven > label(Intent.BEST, 2, 5.0, 2)
    assert proven > label(Intent.BEST, 300, 4.9, 800)


def test_requests_are_seeded_and_cover_every_intent_and_language(tiny_reranker, tmp_path):
    catalogue = write_lines(tmp_path / "places.jsonl", invented_places(80))
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        synthesize([catalogue], tmp_path / name, requests=150, candidates=6, seed=seed)
    a, b, c = ((tmp_path / name).read_text(encoding="utf-8") for name in "abc")
    assert a == b != c

    requests = list(map(json.loads, a.splitlines()))
    assert {request["intent"] for request in requests} == set(Intent)
    assert {request["language"] for request in requests} == set(LANGUAGES)
    for request in requests:
        assert len(tiny_reranker.rerank(request["query"], request["candidates"], top_k=0)) == 6
        assert min(labels := [each["label"] for each in request["candidates"]]) == 0 < max(labels)
    with pytest.raises(InvalidRequestError, match="already exists"):
        synthesize([catalogue], tmp_path / "a", requests=1, candidates=6, seed=0)


@pytest.mark.parametrize(
    "categories",
    [
        {"categories": {"main": "cafe", "alternate": ["bar"]}},
        {"categories": {"primary": "cafe", "alternate": ["bar"]}},
        {"taxonomy": {"primary": "cafe", "alternates": ["bar"]}, "basic_category": "eatery"},
    ],
)
def test_each_overture_schema_gives_the_same_place(tmp_path, categories):
    row = {"names": {"primary": "Sol"}, "addresses": [{"freeform": "Tal 3", "locality": "Ulm"}]}
    parquet.write_table(pyarrow.Table.from_pylist([row | categories]), tmp_path / "x.parquet")
    assert read_catalogue(tmp_path / "x.parquet") == [Place("Sol", ("cafe", "bar"), "Tal 3, Ulm")]


def test_real_catalogues_are_read():
    paths = list(data_file("places").iterdir())
    assert paths
    assert all(len(read_catalogue(path)) > 500 for path in paths)
