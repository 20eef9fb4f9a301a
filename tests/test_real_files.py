"""Files of places as APIs, geocoders, search engines and exports write them."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError
from h2ce.api.geo import haversine_km
from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.files.reading import Reading
from h2ce.data.files.requests import read_requests
from h2ce.fields.points import point_in
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.request import EncodedRequest
from h2ce.terminal.tables import print_rows
from tests.rendering import each_candidate
from tests.support import h2ce

CASES, NEAR = Path(__file__).with_name("cases"), (41.1475, -8.611)
CLEAN = read_catalogue(CASES / "clean.csv")
SOL = {"name": "Sol", "categories": ["cafe"], "lat": 41.15, "lon": -8.61}


def as_the_model_sees(places):
    request = EncodedRequest.from_arguments("best restaurant", places, NEAR)
    return each_candidate(Renderer(load_format("h2ce"))(request))


def read(tmp_path, name, content, /, **columns):
    (path := tmp_path / name).write_text(
        content if isinstance(content, str) else json.dumps(content)
    )
    return read_catalogue(path, reading=Reading(columns))


@pytest.mark.parametrize(
    "name", ["delivery-export.csv", "business-search.json", "nearby-search.json"]
)
def test_it_holds_the_clean_files_places(name):
    assert as_the_model_sees(read_catalogue(CASES / name)) == as_the_model_sees(CLEAN)


def without_point(place):
    return {key: value for key, value in place.items() if key not in ("lat", "lon")}


def hits(wrap, point):
    return [wrap(without_point(each) | point(each["lat"], each["lon"])) for each in CLEAN]


@pytest.mark.parametrize(
    "reply",
    [
        {
            "took": 3,
            "hits": {
                "total": {"value": 3},
                "max_score": 1.5,
                "hits": hits(
                    lambda p: {"_index": "x", "_score": 1.5, "sort": [2.5], "_source": p},
                    lambda a, b: {"location": f"{a},{b}"},
                ),
            },
        },
        {
            "hits": hits(
                lambda p: p | {"_highlightResult": {"name": {"value": "x"}}},
                lambda a, b: {"_geoloc": {"lat": a, "lng": b}},
            ),
            "nbHits": 3,
        },
        {
            "found": 3,
            "hits": hits(
                lambda p: {"document": p, "text_match": 5}, lambda a, b: {"lat_lng": [a, b]}
            ),
        },
        {
            "response": {
                "numFound": 3,
                "docs": hits(lambda p: p | {"score": 2.5}, lambda a, b: {"geo": f"POINT({b} {a})"}),
            }
        },
        {
            "result": {
                "points": hits(
                    lambda p: {"payload": p, "score": 0.8},
                    lambda a, b: {"location": {"lat": a, "lon": b}},
                )
            }
        },
        [{"result": each, "status": "OK"} for each in CLEAN],
    ],
    ids=["elasticsearch", "algolia", "typesense", "solr", "qdrant", "one under result"],
)
def test_a_search_engines_reply_holds_them_too(tmp_path, reply):
    assert as_the_model_sees(read(tmp_path, "x.json", reply)) == as_the_model_sees(CLEAN)


@pytest.mark.parametrize(
    "place",
    [
        {
            "osm_type": "node",
            "category": "amenity",
            "type": "cafe",
            "name": "Sol",
            "display_name": "Sol",
            "lat": "41.15",
            "lon": "-8.61",
        },
        {
            "displayName": {"text": "Sol"},
            "types": ["cafe"],
            "location": {"latitude": 41.15, "longitude": -8.61},
            "viewport": {"low": {"latitude": 41, "longitude": -9}},
        },
        {
            "title": "Sol",
            "categories": [{"name": "cafe"}],
            "position": {"lat": 41.15, "lng": -8.61},
            "distance": 290,
        },
        {
            "name": "Sol",
            "categories": [{"name": "cafe"}],
            "geocodes": {"main": {"latitude": 41.15, "longitude": -8.61}},
        },
        {
            "features": [
                {
                    "attributes": {"NAME": "Sol", "TYPE": "cafe"},
                    "geometry": {"x": -8.61, "y": 41.15},
                }
            ]
        },
    ],
    ids=["nominatim", "google", "here", "foursquare", "arcgis"],
)
def test_a_place_apis_record(tmp_path, place):
    assert read(tmp_path, "x.json", place) == [SOL]


def test_a_places_own_lists_are_not_places(tmp_path):
    menu = [{"name": "Maki"}]
    assert read(tmp_path, "x.json", [{"Name": "Sol", "items": menu, "hits": menu}]) == [
        {"name": "Sol"}
    ]
    with pytest.raises(InvalidRequestError, match="holds no place"):
        read(tmp_path, "x.json", {"took": 1, "hits": {"hits": []}})


def test_a_geocoders_category_is_its_osm_value():
    places = read_catalogue(CASES / "geocoder.geojson")
    assert [each["categories"] for each in places] == [["restaurant"], ["bakery"]]


def test_a_column_that_only_resembles_ours_is_listed_and_not_read(capsys):
    assert not any("rating" in each for each in read_catalogue(CASES / "guide.csv"))
    assert "columns not read: Award, GreenStar" in capsys.readouterr().err


def test_half_a_point_and_0_0_are_no_position_and_one_line_says_so(capsys):
    assert ["lat" in each for each in read_catalogue(CASES / "no-position.csv")] == [1, 0, 0]
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("no position, or at 0, 0: 2, first at line 3")


def test_a_park_across_the_date_line_is_where_it_is():
    park, _ = read_catalogue(CASES / "date-line.geojson")
    assert haversine_km((-16.8, 179.9), (park["lat"], park["lon"])) == pytest.approx(9.6, abs=0.5)


@given(st.floats(-180, 180), st.floats(0.001, 80))
def test_a_shapes_middle_does_not_depend_on_where_the_date_line_falls(middle, reach):
    ends = [[(middle + side * reach + 180) % 360 - 180, 10] for side in (-1, 1)]
    found = point_in("geometry", "point", {"type": "LineString", "coordinates": ends})
    assert haversine_km(found, (10, middle)) < 0.001


def test_a_name_stays_in_its_cell(capsys):
    print_rows([{"Name": "Casa\u2028Verde\u202e\u2067", "Away": "1 km"}], left=["Name"])
    _, row = capsys.readouterr().out.splitlines()
    assert row.split() == ["Casa", "Verde", "1", "km"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,score\nSol,4.5", {"rating": 4.5}),
        ("name,it's $(rated) score\nSol,4.5", {"rating": 4.5}),
        ("name,distance\nSol,3", {"distance_km": 3}),
        ('name,coordinates\nSol,"[48, 11]"', {"lat": 48, "lon": 11}),
        ("name,Google rating,Yelp rating\nSol,4.5,3", {"rating": 3}),
        ("Pharmacy name,type\nSol,x", {"categories": ["x"]}),
    ],
)
def test_the_flag_in_a_refusal_can_be_copied(tmp_path, text, expected):
    with pytest.raises(InvalidRequestError, match="--column") as refusal:
        read(tmp_path, "x.csv", text)
    flag = shlex.split(str(refusal.value).partition("--column")[2])[0]
    field, _, heading = flag.partition("=")
    assert read(tmp_path, "x.csv", text, **{field: heading}) == [{"name": "Sol"} | expected]


def test_a_choice_displaces_the_usual_column_or_says_that_there_is_none(tmp_path):
    text = "name,Brand,rating,Note\nx,Sol,3,9"
    assert read(tmp_path, "x.csv", text, name="brand", rating="") == [{"name": "Sol"}]
    assert read(tmp_path, "x.csv", text, rating_out_of_10="Note")[0]["rating"] == 4.5
    with pytest.raises(InvalidRequestError, match="no column `Brnad`; it has name, Brand"):
        read(tmp_path, "x.csv", text, name="Brnad")


def test_choices_apply_to_requests_too(tmp_path):
    request = {"q": "bar", "candidates": [{"name": "Sol", "meta": {"km": 3}, "distance": 0.2}]}
    (path := tmp_path / "x.json").write_text(json.dumps(request))
    [(_, found)] = read_requests(path, Reading({"query": "q", "distance_km": "meta.km"}))
    assert (found.query, found.candidates) == ("bar", [{"name": "Sol", "distance_km": 3}])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_commands_take_an_encoding_and_columns(tmp_path, tiny_server, encoding):
    (path := tmp_path / "x.csv").write_text("Laden;Art\nCafé;cafe\nÉmile;cafe\nZoo;zoo\n", encoding)
    rerank = "rerank", "--places", path, "--query=cafe", "--url", tiny_server.grpc_url
    assert "--encoding cp1252" in h2ce(*rerank).stderr
    options = "--encoding", encoding, "--column=name=Laden", "--column=categories=Art"
    assert "Émile" in h2ce(*rerank, *options).stdout
    h2ce("synthesize", path, "-o", tmp_path / "out", "--requests=20", *options)
    assert "Émile" in (tmp_path / "out").read_text("utf-8")
