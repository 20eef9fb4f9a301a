"""Which key of a record gives which field of a place."""

import math
import struct
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from h2ce import InvalidRequestError
from h2ce.pipeline.formats.schema import load_format
from h2ce.serve.rest.documents import as_candidates
from tests.rendering import EMPTY_POINT, H2CE, HERE, SOL, documents_of, rendered, seen


@pytest.mark.parametrize(
    ("record", "place"),
    [
        (
            {"name": "Sol", "Rating": 4.9, "reviewCount": 900, "category": "sushi"},
            {"name": "Sol", "rating": 4.9, "review_count": 900, "categories": ["sushi"]},
        ),
        ({"title": "Sushi Bar"} | HERE, {"name": "Sushi Bar"} | HERE),
        ({"name": "Sol", "rating": 0, "review_count": 0}, {"name": "Sol"}),
        ({"name": "Sol", "rating": -1, "lat": 0, "lon": 0}, {"name": "Sol"}),
        ({"name": "Sol", "rating": math.nan, "address": math.nan}, {"name": "Sol"}),
        (SOL | {"title": "Luna", "stars": 2, "type": "x", "location": "1,2"}, SOL),
        ({"name": "n/a", "title": "Sol", "rating": -1, "stars": 4}, {"name": "Sol", "rating": 4}),
        ({"name": "https://x.org/1", "displayName": {"text": "Sol"}}, {"name": "Sol"}),
        ({"name": "Sol", "lat": 0, "lon": 0, "geo": "48.137,11.576"}, {"name": "Sol"} | HERE),
        ({"title": "Sol", "place": "ChIJN1t_tDeuEmsRUsoyG83frY4", "brand": "Q37158"}, "Sol"),
        ({"title": "Sol", "source": {"name": "OSM"}, "owner": {"name": "Ana"}}, "Sol"),
        ({"name": "Sol", "reviews": [{"text": "Good"}], "category_id": 4}, "Sol"),
        (
            {"name": "Sol", "geom": struct.pack("<BI2d", 1, 1, 11.576, 48.137)},
            {"name": "Sol"} | HERE,
        ),
        ({"address": "2 Ulm Rd", "city": "Ulm"}, {"address": "2 Ulm Rd, Ulm"}),
        (
            {"address": "2 Elm Rd, Ulm TX 75001", "city": "Ulm"},
            {"address": "2 Elm Rd, Ulm TX 75001"},
        ),
        (
            {"category": "b2b_science_and_technology"},
            {"categories": ["b2b science and technology"]},
        ),
        ({"name": "Sol", "x": 3}, "Sol"),
        ({"name": "Sol", "x": 691_000, "y": 5_334_000}, "Sol"),
        ({"type": "Feature", "geometry": None, "properties": SOL}, SOL),
    ],
)
def test_a_record_is_read_as_this_place(record, place):
    assert seen(record) == seen(place)


def test_an_id_is_the_name_if_nothing_else_is():
    assert seen({"name": "www.sol.de", "Rating": 3})[0].text == "www.sol.de; average"


@pytest.mark.parametrize(
    "keys",
    [
        {"title": "Sol", "displayName": "Luna"},
        {"name": "Sol", "reviewCount": 900, "num_reviews": 9},
        {"name": "Sol", "stars": 4, "avg_rating": 2},
        {"name": "Sol", "distance_m": 900, "distance_mi": 9},
    ],
)
def test_two_other_keys_that_disagree_are_refused_by_name(keys):
    *_, first, second = keys
    with pytest.raises(InvalidRequestError, match=f"candidate 1: `{second}` .* than `{first}`"):
        seen(SOL, keys)


def test_places_with_no_text_under_any_known_key_are_refused():
    with pytest.raises(InvalidRequestError, match="such as 'bezeichnung'"):
        seen({"bezeichnung": "Sol"} | HERE)


def test_other_names_and_attributes_are_bounded_and_cost_nothing_where_absent():
    assert seen(SOL) == seen(SOL, format=H2CE.as_of(1))
    [many] = seen({"name": "Sol", "other_names": ["x"] * 99, "attributes": ["y"] * 99})
    assert many.is_cut
    assert (many.text.count("x"), many.text.count("y")) == (5, 10)


def test_the_usual_tags_give_other_names_and_attributes():
    tags = {"name": "Sol", "name:de": "Sonne", "name:en": "Sun", "brand": "Orlo", "name:es": "Sol"}
    tags |= {"brand:wikidata": "Q1", "name:etymology": "x", "tourism": "hotel", "stars": "4"}
    tags |= {"diet:gluten_free": "only", "diet:vegan": "no", "wheelchair": "yes", "dog": "no"}
    expected = "Sol; Sun, Orlo, Sonne; hotel; gluten free, wheelchair accessible"
    assert seen({"tags": tags})[0].text == expected


def test_a_key_that_a_stored_format_declares_is_that_field_alone(tmp_path):
    (path := tmp_path / "format.toml").write_text(
        'version = 1\nname = "own"\nextends = "h2ce"\n'
        '[[fields]]\nkind = "list"\nkey = "attributes"\n[[fields]]\nkind = "text"\nkey = "brand"'
    )
    record = {"name": "Sol", "attributes": "a|b", "wifi": True, "brand": "Orlo", "aka": "Luna"}
    assert seen(record, format=load_format(path))[0].text == "Sol; a|b; Orlo"


@pytest.mark.parametrize(
    "keys",
    [
        {"place_type": ""},
        {"Category Icon": "cafe.png", "category": "nan"},
        {"chain": "No", "branch": "Yes", "name_src": "osm"},
    ],
    ids=str,
)
def test_a_key_that_only_resembles_a_field_changes_nothing(keys):
    assert seen({"place_name": "Sol"} | keys) == seen({"name": "Sol"})


HEADINGS = (
    "name title text brand branch city address addresses categories type cuisine attributes wifi "
    "rating stars reviews review_count lat lon x y geom geometry geometries coordinates location "
    "lat_lon pickup_lat distance distance_m display_name osm_type place_name place_type tags"
)
KEYS = st.sampled_from(HEADINGS.split())
SCALARS = st.sampled_from(
    [
        *(
            None,
            True,
            0,
            -1,
            4.5,
            1e308,
            10**400,
            math.inf,
            math.nan,
            "",
            "n/a",
            "1,200",
            "٣",
            "4 km",
        ),
        *("Point", "Polygon", "MultiLineString", "GeometryCollection", "Feature", "1,2", "[1, 2]"),
        *("POINT (1", "POINT Z (1 2 3)", "POLYGON ((1 2))", "LINESTRING (nan 1, inf 2)"),
        *(EMPTY_POINT, "01" + "ff" * 20, "010800000000000000"),
    ]
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)
SHAPES = st.fixed_dictionaries({"type": SCALARS, "coordinates": VALUES})


@settings(max_examples=400)
@given(st.dictionaries(KEYS, VALUES | SHAPES, max_size=4))
def test_any_record_is_a_place_or_is_refused(record):
    for document in documents_of(record):
        with warnings.catch_warnings(action="error"), suppress(InvalidRequestError):
            found = rendered(as_candidates([document], H2CE), position=(48.1, 11.5))
            assert np.isfinite(found.numbers).all()
