"""Requests for a place by its name, or by part of its name or street."""

from random import Random

import pytest

from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.index import words_of
from h2ce.synthesize.keywords import KeywordIndex
from h2ce.synthesize.places import Place
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL, PARTIAL_LABEL

PLACES = [
    Place("Hotel Tambosi", ("hotel",), "1 Odeon Square, Ayr"),
    Place("Tambourine", ("bar",), "2 Odeon Square, Ayr"),
    Place("Odeon", ("cinema",), "3 Kirk Lane, Ayr"),
    Place("Hotel", ("hotel",)),
    Place("Zephyr Quay", ("bar",)),
]


def keywords_of(place):
    index = KeywordIndex(PLACES, {"hotel"}, Random(0))
    drawn = (index.of(place) for _ in range(500))
    return {each.text: (each.matches, each.partial_matches) for each in drawn if each}


def test_a_name_beats_a_street_and_a_street_answers_alone():
    keywords = keywords_of(0)
    assert keywords["odeon"] == ([2], [0, 1])
    assert keywords["square"] == ([0, 1], [])
    assert keywords["tambosi odeon"] == ([0], [1, 2])


def test_a_keyword_inside_a_longer_word_is_not_in_the_name():
    places = [Place("Ford", ("garage",)), Place("Ashford", ("dentist",), "1 Ford Street")]
    assert KeywordIndex(places, (), Random(0)).of(0) == ("ford", [0], [1])


def test_an_unfinished_word_asks_for_every_word_that_it_begins():
    keywords = keywords_of(0)
    assert keywords["tambo"] == ([0, 1], [])
    assert keywords["tambos"] == ([0], [])


def test_a_word_for_a_kind_is_no_keyword():
    assert not any("hotel" in text for text in keywords_of(0))
    assert not keywords_of(3)


def test_a_word_that_many_places_have_is_no_keyword():
    chain = [Place("Saint Arnold", ("bar",)), *5 * [Place("Saint", ("bar",))]]
    index = KeywordIndex(chain, (), Random(0))
    assert {index.of(0).text for _ in range(50)} <= {"arnold", "arnol"}


def test_a_surplus_word_comes_with_the_places_that_have_it():
    index = KeywordIndex(PLACES, {"hotel"}, Random(0))
    keywords = index.of(4)
    for _ in range(50):
        text, holders = index.misremembered(keywords)
        surplus = set(text.split()) - set(keywords.text.split())
        assert len(text.split()) == len(keywords.text.split()) + len(surplus)
        words = [words_of(f"{place.name} {place.street}") for place in PLACES]
        assert holders == {i for i, own in enumerate(words) if own & surplus}


def test_part_of_the_name_ranks_between_the_name_and_any_other():
    generator = RequestGenerator(PLACES, Random(0))
    drawn = (generator.request(5) for _ in range(4000))
    asked = [each for each in drawn if each["query"].lower() == "odeon" and not each["pattern"]]
    labels = {
        (place["name"].title(), place["label"]) for each in asked for place in each["candidates"]
    }
    assert ("Hotel Tambosi", PARTIAL_LABEL) in labels
    assert all((name == "Odeon") == (grade >= LOWEST_RELEVANT_LABEL) for name, grade in labels)


def test_one_chains_catalogue_still_gives_an_order_to_learn():
    places = [Place("Spar", (kind,)) for kind in 3 * ["supermarket", "fuel"]]
    generator = RequestGenerator(places, Random(0))
    for _ in range(300):
        assert len({each["label"] for each in generator.request(4)["candidates"]}) > 1


@pytest.mark.parametrize(
    ("address", "street", "town"),
    [
        ("Kohlstraße 3a, 80469 München", "Kohlstraße", "München"),
        ("100 5th Ave, Boulder", "5th Ave", "Boulder"),
        ("5 Main St, Suite 4", "Main St", ""),
        ("12, Rue Grimaldi", "Rue Grimaldi", ""),
        ("Flat 2, 52 Mill Street, Ludlow", "Mill Street", "Ludlow"),
        ("Damrak 1, 1012 LG Amsterdam", "Damrak", "Amsterdam"),
        ("Calle Mayor, s/n", "Calle Mayor", ""),
        ("1 Elm Road, Ayr, Scotland", "Elm Road", ""),
        (None, "", ""),
    ],
)
def test_an_address_gives_a_street_and_a_town_only_where_it_is_sure(address, street, town):
    place = Place("Spar", ("supermarket",), address)
    assert (place.street, place.town) == (street, town)
