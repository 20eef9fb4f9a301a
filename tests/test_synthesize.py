import json
import re
from collections import Counter
from itertools import chain, product
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError
from h2ce.cli.synthesize import synthesize as command
from h2ce.distill.requests import Split
from h2ce.synthesize.book import ATTRIBUTES, KINDS, LANGUAGES, NEEDS, QUERIES, wording
from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.index import PlaceIndex
from h2ce.synthesize.lookalikes import Lookalikes
from h2ce.synthesize.places import Place, read_places
from h2ce.synthesize.questions import Questions
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL, TOP_LABEL, Grade, Intent, label
from h2ce.synthesize.run import synthesize
from tests.places import invented_places
from tests.support import data_file, write_lines

KM, STARS, REVIEWS = st.floats(0, 2e4), st.floats(0, 5), st.integers(0, 10**6)


@given(st.sampled_from(Intent), st.none() | KM, st.none() | STARS, st.none() | REVIEWS)
def test_a_place_that_was_asked_for_beats_any_other(intent, km, stars, reviews):
    assert Grade.RELATED < label(intent, km, stars, reviews) <= TOP_LABEL


@given(st.sampled_from(Intent), KM, KM, STARS, STARS, REVIEWS)
def test_nearer_and_better_rated_is_never_worse(intent, km_a, km_b, stars_a, stars_b, reviews):
    better = label(intent, min(km_a, km_b), max(stars_a, stars_b), reviews)
    worse = label(intent, max(km_a, km_b), min(stars_a, stars_b), reviews)
    assert 0 < worse <= better <= TOP_LABEL


@given(st.floats(0.01, 500), STARS, STARS)
def test_nearest_parts_distances_a_twentieth_apart_whatever_the_ratings(km, stars_a, stars_b):
    assert label(Intent.NEAREST, km, stars_a, 10) > label(Intent.NEAREST, 1.05 * km, stars_b, 900)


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
        assert min(labels) < LOWEST_RELEVANT_LABEL
        assert (max(labels) < LOWEST_RELEVANT_LABEL) == (request["pattern"] == "nothing")
    with pytest.raises(InvalidRequestError, match="already exists"):
        synthesize([catalogue], tmp_path / "a", requests=1, candidates=6, seed=0)


def test_requests_of_the_usual_size_are_enough_to_fit_a_screen_on(tmp_path):
    catalogue = write_lines(tmp_path / "places.jsonl", invented_places(200))
    command([catalogue], tmp_path / "requests.jsonl", requests=200)
    assert Split.of(tmp_path / "requests.jsonl", None, seed=0).held_out


def test_a_place_of_a_kind_beats_one_that_is_only_named_after_it():
    kinds = 10 * ["park", "hotel", "bank"]
    questions = Questions(
        [Place(f"No. {i}", (k,)) for i, k in enumerate(kinds)], Random(0), KINDS, NEEDS
    )
    drawn = (questions.draw(6) for _ in range(2000))
    graded = [each for q in drawn if q.query.lower() == "park" for each in q.places]
    lures = [grade for grade, p in graded if p.labels == ("hotel",) and "Park" in p.name]
    assert lures
    assert set(lures) == {Grade.WRONG}


def group_of(noun, index):
    return index.in_phrase_book[noun]


def labelled(*labels):
    return PlaceIndex([Place(f"No. {number}", (label,)) for number, label in enumerate(labels)])


def test_a_catalogues_own_word_for_a_kind_is_never_a_wrong_answer():
    index = labelled("supermarket", "supermarket", "grocery", "discount supermarket", "bakery")
    assert group_of("supermarket", index).suspected == {0, 1, 2, 3}


def test_a_cuisine_alone_is_a_restaurant():
    assert group_of("restaurant", labelled("thai", "thai_restaurant", "bank")).members == [0, 1]


def test_only_what_the_phrase_book_lacks_is_asked_for_by_label():
    index = labelled(*2 * ["park", "car park", "taxidermist"])
    assert [group.kind.nouns for group in index.by_label] == [{"en": ["taxidermist"]}]
    assert group_of("parking", index).members == [1, 4]


def test_no_noun_asks_for_two_kinds():
    nouns = ({*map(str.lower, chain(*kind.nouns.values()))} for kind in KINDS)
    assert not [noun for noun, kinds in Counter(chain(*nouns)).items() if kinds > 1]


def test_every_need_names_known_kinds_and_has_wordings():
    names = {kind.name for kind in KINDS}
    for need in NEEDS:
        assert need.text.strip()
        assert need.kinds
        assert {*need.kinds, *need.second_best} <= names, need
        assert not need.purpose or need.purpose in QUERIES[need.language]
    for wordings in ATTRIBUTES.values():
        assert list(wordings) == LANGUAGES
        assert {each.count("{}") for each in chain(*wordings.values())} == {1}


def test_a_street_narrows_the_answers():
    addresses = ["1 Elm Road, Ayr", "2 Oak Lane, Ayr", "3 Elm Road, Ayr"]
    kinds = product(["bank", "cafe"], addresses)
    places = [Place(f"No. {i}", (kind,), address) for i, (kind, address) in enumerate(kinds)]
    questions = Questions(places, Random(0), KINDS, NEEDS)
    drawn = (questions.draw(5) for _ in range(1000))
    asking = (each for each in drawn if "elm road" in each.query.lower() and not each.pattern)
    assert {p.street for each in asking for p in each.graded(Grade.RIGHT)} == {"Elm Road"}


def test_a_suite_is_not_taken_for_a_town():
    kinds = 2 * ["bank", "cafe"]
    places = [
        Place(f"No. {i}", (kind,), "1 Elm Road, Suite 4, Ayr") for i, kind in enumerate(kinds)
    ]
    questions = Questions(places, Random(0), KINDS, NEEDS)
    assert not any("suite" in questions.draw(3).town.lower() for _ in range(300))


def test_a_near_place_is_often_a_wrong_one():
    kinds = 10 * ["bank", "cafe", "zoo"]
    generator = RequestGenerator([Place(f"No. {i}", (k,)) for i, k in enumerate(kinds)], Random(0))

    def wrong_ones_are_nearest(candidates):
        by_distance = sorted(candidates, key=lambda each: each.get("distance_km", 0))
        is_right = [each["label"] > Grade.RELATED for each in by_distance]
        return is_right == sorted(is_right)

    drawn = [generator.request(10)["candidates"] for _ in range(400)]
    assert sum(map(wrong_ones_are_nearest, drawn)) > 0.25 * len(drawn)


def test_a_wrong_answer_is_often_the_better_rated():
    kinds = 10 * ["bank", "cafe", "zoo"]
    generator = RequestGenerator([Place(f"No. {i}", (k,)) for i, k in enumerate(kinds)], Random(0))
    rated = [c for _ in range(400) for c in generator.request(10)["candidates"] if "rating" in c]
    right = fmean(each["rating"] for each in rated if each["label"] > Grade.RELATED)
    wrong = fmean(each["rating"] for each in rated if each["label"] <= Grade.RELATED)
    assert wrong > right + 0.1


NAMES = ["Hotel Adler", "Hotel Krone", "Hotel Sonne", "Adler Bar", "Joe Grill", "Joes Bar"]


def lookalikes_of(name, asked_as, *other_names):
    lookalikes = Lookalikes([*NAMES, name, *other_names], Random(0))
    return {lookalikes.of(name, asked_as) for _ in range(300)} - {None}


@pytest.mark.parametrize(
    ("name", "asked_as", "lookalike"),
    [
        ("Hotel Krone", "Hotel Krone", r"Hotel \S+"),
        ("Hotel Krone", "Hotel", r"\S+ Krone"),
        ("Hotel No. 3", "Hotel No. 3", r"Hotel No\. [^3]"),
        ("The Ritz", "The Ritz", r"The \S+"),
        ("Hotel ताजमहल", "Hotel ताजमहल", r"Hotel [A-Za-z]+"),
    ],
)
def test_a_lookalike_differs_in_the_rarest_word_that_was_asked_for(name, asked_as, lookalike):
    drawn = lookalikes_of(name, asked_as)
    assert drawn
    assert all(re.fullmatch(lookalike, each) for each in drawn)


@pytest.mark.parametrize(
    ("name", "same"), [("Joe", "Joes"), ("Müller", "Muller"), ("WEISSES", "Weißes")]
)
def test_a_lookalike_is_never_another_spelling(name, same):
    assert not lookalikes_of(name, name, same) & {name, same}


def test_every_kind_has_nouns_in_every_language_and_every_wording_a_gap():
    assert all(list(kind.nouns) == LANGUAGES for kind in KINDS)
    random = Random(0)
    purposes = [*Intent, "on_street", "in_town", "extras", "goods", "dishes", "services"]
    for language, purpose in product(LANGUAGES, purposes):
        drawn = {wording(language, purpose, random) for _ in range(300)}
        assert {text.count("{") for text in drawn} == {1 + (purpose in ("on_street", "in_town"))}
        assert not set("<|>") & set("".join(drawn))


def test_every_choice_in_the_phrase_book_has_a_list_or_options():
    for phrases in QUERIES.values():
        choices = re.findall("<(.*?)>", "".join(chain(*phrases.values())))
        assert not [choice for choice in choices if "|" not in choice and choice not in phrases]


def test_a_name_is_never_read_as_a_choice():
    kinds = 2 * ["bank", "cafe"]
    questions = Questions(
        [Place(f"<{i}|x> {{0}}", (k,)) for i, k in enumerate(kinds)], Random(0), KINDS, NEEDS
    )
    queries = [questions.draw(3).query.lower() for _ in range(300)]
    assert any("<1|x> {0}" in query and len(query) > 12 for query in queries)


def test_real_catalogues_are_read():
    paths = list(data_file("places").iterdir())
    assert paths
    assert all(len(read_places(path)) > 500 for path in paths)
