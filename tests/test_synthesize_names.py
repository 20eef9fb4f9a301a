"""Requests for a place by its name, however it is typed."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce.synthesize import spelling
from h2ce.synthesize.by_name import grade_by_name
from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.places import Place
from h2ce.synthesize.retriever import Retriever
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL, Grade

PLACES = [
    Place("Hotel Tambosi", ("hotel",), "1 Odeon Square, Ayr"),
    Place("Tambourine", ("bar",), "2 Odeon Square, Ayr"),
    Place("Odeon", ("cinema",), "3 Kirk Lane, Ayr", other_names=("Picture House",)),
    Place("Saint Arnold", ("hotel",)),
    Place("Zephyr Quay", ("bar",)),
]
RANDOMS, TEXTS = st.randoms(use_true_random=True), st.text(min_size=1, max_size=30)


def test_the_retriever_finds_a_mistyped_name_another_name_and_nothing_for_noise():
    retriever = Retriever(PLACES)
    assert retriever.search("tamobsi hotel", 2) == [0, 3]
    assert retriever.search("pictur", 5) == [2]
    assert retriever.search("xxx", 5) == retriever.search("", 5) == []


@pytest.mark.parametrize(
    ("asked", "unfinished", "name", "kind", "grade"),
    [
        ("Café Müller", False, "CAFE MULLER", "bank", Grade.RIGHT),
        ("Café Müller", False, "Café Müller Nord", "cafe", Grade.RIGHT),
        ("Café Müller", False, "Café Müller Car Park", "parking", Grade.LOOSE),
        ("Café Müller", False, "Müller", "bank", Grade.PARTIAL),
        ("Café Müller", False, "Adler", "cafe", Grade.RELATED),
        ("Café Müller", False, "Adler", "bank", Grade.WRONG),
        ("müll", True, "Müllner", "bank", Grade.RIGHT),
        ("müll", True, "Haus Müllner", "bank", Grade.LOOSE),
        ("müll", False, "Müllner", "bank", Grade.WRONG),
    ],
)
def test_a_rival_is_graded_by_how_much_of_the_name_it_has(asked, unfinished, name, kind, grade):
    wanted = Place("Café Müller", ("cafe",))
    assert grade_by_name(asked, Place(name, (kind,)), wanted, unfinished) == grade


@given(RANDOMS, TEXTS)
def test_a_half_typed_text_begins_it_and_a_mistyped_one_is_about_as_long(random, text):
    assert text.strip().startswith(spelling.half_typed(text, random))
    assert abs(len(spelling.mistyped(text, random)) - len(text)) <= 6


def test_a_short_word_is_never_mistyped_and_a_long_one_in_many_ways():
    random = Random(0)
    assert {spelling.mistyped("bank", random) for _ in range(100)} == {"bank"}
    slips = {spelling.mistyped("pharmacy", random) for _ in range(1000)}
    assert {"pharmcy", "pharmmacy", "phramacy", "pharnacy", "pharmasy"} <= slips


def test_every_way_of_typing_a_name_finds_its_place():
    generator = RequestGenerator(PLACES, Random(0))
    winners = {}
    for each in (generator.request(5) for _ in range(6000)):
        best = max(each["candidates"], key=lambda place: place["label"])
        if best["label"] >= LOWEST_RELEVANT_LABEL and each["pattern"] not in (
            "other_name",
            "sight",
        ):
            winners.setdefault(each["query"].lower(), set()).add(best["name"].title())
    assert winners["zephyr q"] == winners["zephyrquay"] == {"Zephyr Quay"}
    assert winners["st arnold"] <= {"Saint Arnold", "St Arnold"}
    assert winners["picture h"] == {"Odeon"}
    assert "Odeon" in winners["3 kirk lane"]


def test_one_chains_catalogue_still_gives_an_order_to_learn():
    places = [Place("Spar", (kind,)) for kind in 3 * ["supermarket", "fuel"]]
    generator = RequestGenerator(places, Random(0))
    for _ in range(300):
        request = generator.request(4)
        labels = {each["label"] for each in request["candidates"]}
        assert len(labels) > 1 or request["pattern"] == "nothing"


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
