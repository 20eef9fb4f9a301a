"""Requests for chains and sights, with something ruled out or a bound, and in other spellings."""

import re
from itertools import chain, product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce.synthesize.book import LANGUAGES, wording
from h2ce.synthesize.bounds import Bound
from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.places import Place
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL

KINDS = ["pizza_restaurant", "thai_restaurant", "supermarket", "gas_station", "castle"]
NAMES = ["Arvo", "Belka", "Corvin", "Dunmar", "Elwick", "Farro"]
PLACES = [
    Place(f"{name}{kind[:2]}", (kind,), f"{n} Elm Road, Ayr")
    for n, (kind, name) in enumerate(product(KINDS, NAMES))
] + [Place("Arvoca Kiosk", ("bus_stop",))]


@pytest.fixture(scope="module")
def drawn():
    generator = RequestGenerator(PLACES, Random(0))
    return [generator.request(8) for _ in range(6000)]


def split(drawn, pattern):
    """Each request of the pattern, as its query, its right places from the best, and the rest."""
    found = []
    for each in (each for each in drawn if each["pattern"] == pattern):
        ranked = sorted(each["candidates"], key=lambda place: -place["label"])
        right = [place for place in ranked if place["label"] >= LOWEST_RELEVANT_LABEL]
        found.append((each["query"].lower(), right, ranked[len(right) :]))
    assert len(found) > 50
    return found


def test_every_request_has_a_right_place_and_a_wrong_one_within_its_size(drawn):
    for each in drawn:
        labels = [place["label"] for place in each["candidates"]]
        assert min(labels) < LOWEST_RELEVANT_LABEL
        assert (max(labels) < LOWEST_RELEVANT_LABEL) == (each["pattern"] == "nothing")
        assert len(labels) <= 8


def test_a_near_branch_under_a_longer_name_often_beats_the_bare_name_far_away(drawn):
    chains = [right for _, right, _ in split(drawn, "chain") if "distance_km" in right[-1]]
    far = [right for right in chains if " " in right[0]["name"] and right[-1]["distance_km"] > 30]
    assert len(far) > len(chains) / 5


def test_a_sight_beats_its_namesakes_unless_one_of_those_is_asked_for(drawn):
    bare = [each for each in split(drawn, "sight") if each[0] in ("arvoca", "belkaca")]
    assert all(query in [place["name"].lower() for place in right] for query, right, _ in bare)
    assert any(query in place["name"].lower() for query, _, wrong in bare for place in wrong)
    asked = [right[0] for query, right, _ in split(drawn, "sight") if "parking" in query]
    assert asked
    assert not any("castle" in str(place["categories"]) for place in asked)


def test_a_place_in_the_town_that_is_named_is_right_however_far_away_it_is(drawn):
    far = 0
    for _, right, wrong in split(drawn, "town"):
        assert len({place["address"].rpartition(", ")[2] for place in right}) == 1
        nearest_wrong = min(place.get("distance_km", 1e9) for place in wrong)
        far += right[0].get("distance_km", 0) > 100 > nearest_wrong and right[0]["label"] > 55
    assert far > 50


def test_only_a_place_with_the_attribute_is_right(drawn):
    asked = [each for each in drawn if each["pattern"] in ("halal", "kosher")]
    assert asked
    for each in asked:
        right = [p for p in each["candidates"] if p["label"] >= LOWEST_RELEVANT_LABEL]
        assert all(each["pattern"] in place["attributes"] for place in right)


def test_a_product_or_a_dish_finds_the_kind_that_has_it(drawn):
    """An invented place of that kind is named after the kind, or after what is sought."""
    for pattern, kind, sought in (
        ("goods", "su$|superm", "milk|eggs|flour"),
        ("dishes", "th$|th?a[iï]", "curry|tom"),
    ):
        asking = (own for query, own, _ in split(drawn, pattern) if re.search(sought, query))
        names = [place["name"].lower() for place in chain(*asking)]
        assert names
        assert all(re.search(f"{kind}|{sought}", name) for name in names)


def test_what_is_ruled_out_is_there_and_is_never_right(drawn):
    but_pizza = [
        (right, wrong)
        for query, right, wrong in split(drawn, "negation")
        if re.search(r"\b(not|no|except|without) pizza\b", query)
    ]
    assert but_pizza
    for right, wrong in but_pizza:
        assert not any(place["name"].lower().endswith("pi") for place in right)
        assert any(place["name"].lower().endswith("pi") for place in wrong)


@pytest.mark.parametrize(
    ("pattern", "written", "key", "sign"),
    [("within", r"\b(\d+) ?km", "distance_km", -1), ("at_least", r"(\d[.,]\d)", "rating", 1)],
)
def test_only_places_inside_the_written_bound_are_right(drawn, pattern, written, key, sign):
    checked = 0
    for query, right, _ in split(drawn, pattern):
        if len(found := re.findall(rf"(?<![\d.,]){written}", query)) == 1:
            limit = float(found[0].replace(",", "."))
            assert all(sign * (place[key] - limit) >= 0 for place in right), query
            checked += 1
    assert checked > 50


@given(st.randoms(use_true_random=True), st.sampled_from(LANGUAGES), st.booleans())
def test_a_drawn_value_lies_on_its_side_of_the_bound(random, language, is_inside):
    for bound in (Bound.on_distance(language, random), Bound.on_rating(language, random)):
        assert bound.admits(bound.value(is_inside, random)) == is_inside


def test_cases_spellings_and_missing_ratings_all_occur(drawn):
    assert sum(each["query"].isupper() for each in drawn) > 100
    places = [place for each in drawn for place in each["candidates"]]
    spelt = {tuple(place.get("categories", ())) for place in places}
    assert {("fuel",), ("Supermarket",), ("Thai",), ("Tankstelle",), ()} <= spelt
    mixed = [r for r in drawn if len({"rating" in place for place in r["candidates"]}) == 2]
    assert len(mixed) > 150


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_condition_has_both_its_gaps(language):
    random = Random(0)
    for purpose in ("without", "within", "at_least", "beside"):
        for text in {wording(language, purpose, random) for _ in range(300)}:
            assert (text.count("{0}"), text.count("{1}")) == (1, 1)
            assert not set("<|>") & set(text)
