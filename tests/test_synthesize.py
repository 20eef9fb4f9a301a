import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError
from h2ce.synthesize.places import read_places
from h2ce.synthesize.rules import RELATED_LABEL, TOP_LABEL, Intent, label
from h2ce.synthesize.run import synthesize
from h2ce.synthesize.wording import KINDS, LANGUAGES, QUERIES
from tests.places import invented_places
from tests.support import data_file, write_lines

KM, STARS, REVIEWS = st.floats(0, 2e4), st.floats(0, 5), st.integers(0, 10**6)


@given(st.sampled_from(Intent), st.none() | KM, st.none() | STARS, st.none() | REVIEWS)
def test_a_place_that_was_asked_for_beats_any_other(intent, km, stars, reviews):
    assert RELATED_LABEL < label(intent, km, stars, reviews) <= TOP_LABEL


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
    assert {request["language"] for request in requests} >= set(LANGUAGES)
    for request in requests:
        assert 1 < len(tiny_reranker.rerank(request["query"], request["candidates"], top_k=0)) <= 6
        labels = [each["label"] for each in request["candidates"]]
        assert min(labels) <= RELATED_LABEL < max(labels)
    with pytest.raises(InvalidRequestError, match="already exists"):
        synthesize([catalogue], tmp_path / "a", requests=1, candidates=6, seed=0)


def test_every_kind_has_nouns_in_every_language_and_every_wording_a_gap():
    assert all(list(kind.nouns) == LANGUAGES for kind in KINDS)
    for wordings in QUERIES.values():
        for purpose, phrases in wordings.items():
            assert {phrase.count("{}") for phrase in phrases} == {1 + (purpose == "on_street")}


def test_real_catalogues_are_read():
    paths = list(data_file("places").iterdir())
    assert paths
    assert all(len(read_places(path)) > 500 for path in paths)
