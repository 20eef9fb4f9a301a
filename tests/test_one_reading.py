"""A place gives the same text and numbers wherever it comes from, and under any of its keys."""

import csv
import json
import math

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from h2ce import InvalidRequestError
from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.reading import Reading
from h2ce.data.files.requests import read_requests
from h2ce.fields.place import PlaceReader
from h2ce.pipeline.formats.schema import load_format
from h2ce.serve.rest.documents import as_candidates
from tests.rendering import (
    EMPTY_POINT,
    H2CE,
    HERE,
    SOL,
    as_llama_index,
    documents_of,
    rendered,
    seen,
)
from tests.support import SAME, rest_command, write_lines


def spelt(keys, values):
    """One of the keys with one of the values, or nothing."""
    return st.dictionaries(st.sampled_from(keys.split("|")), st.sampled_from(values), max_size=1)


def pair(lat, lon):
    points = [(48.14, 11.58), ("48,2", "11,5"), (0, 0), (48.14, None), (-33.9, 0.0)]
    return st.sampled_from([{lat: north, lon: east} for north, east in points])


RECORDS = st.tuples(
    st.sampled_from(
        [{"name": "Sol"}, {"Title": "Café: 9"}, {"name": "places/X1", "display_name": "No"}]
    ),
    spelt("categories|Category|cuisine|type", ["sushi", "bar; cafe", "n/a", ["a_b", "c"], None]),
    spelt("address|Adresse|street", ["Tal 3", "Tal 3, Ulm", "N/A", None]),
    spelt("city|commune|branch", ["Ulm", "-"]),
    spelt("rating|Rating|stars|avgRating", [4.5, "4,5", "9/10", 0, -1, "n/a", None]),
    spelt("review_count|reviewCount|Votes", [0, 900, "1,240", -1, None]),
    spelt("other_names|brand|name:en", ["Orlo", "Sol", "A; B"]),
    spelt("attributes|amenities|wheelchair|diet:vegan", ["yes", "no"]),
    spelt("distance_km|distance_m", [0, 0.25, 250, -1, "", None]),
    pair("lat", "lon")
    | pair("Latitude", "lng")
    | spelt("geom|location", ["POINT (11.58 48.14)", "POINT EMPTY", EMPTY_POINT]),
).map(lambda parts: {key: value for part in parts for key, value in part.items()})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("one-reading")


@pytest.fixture(scope="module")
def api(tiny_server):
    with (
        rest_command(tiny_server.grpc_url) as url,
        httpx.Client(base_url=url, trust_env=False) as http,
    ):
        yield http


def write_table(path, row):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([row, row.values()])
    return path


def from_each_file(folder, record, reading):
    request = {"query": "sushi", "position": HERE, "candidates": [record]}
    logged = {"query": "sushi", "user_lat": 48.137, "user_lon": 11.576, "shown_at": 1}
    for path in (write_lines(folder / "a.jsonl", [record]), write_table(folder / "a.csv", record)):
        yield read_catalogue(path, reading=reading)[0]
    yield next(read_requests(write_lines(folder / "b.jsonl", [request]), reading))[1].candidates[0]
    row = logged | {"views": 2, "clicks": 1} | record
    for path in (write_lines(folder / "c.jsonl", [row]), write_table(folder / "c.csv", row)):
        yield read_labelled(path, reading=reading).requests[0].request.candidates[0]


@settings(max_examples=150)
@given(RECORDS, st.sampled_from(["h2ce", "poiss+numbers"]), st.booleans())
def test_every_file_and_document_gives_the_same_text_and_numbers(folder, record, name, is_known):
    format = load_format(name)
    reading = Reading().for_format(format) if is_known else Reading()
    ways = [*from_each_file(folder, record, reading), *as_candidates(documents_of(record), format)]
    assert seen(*ways, format=format) == seen(record, format=format) * len(ways)


@settings(max_examples=25)
@given(RECORDS)
def test_every_interface_gives_the_same_score(folder, tiny_reranker, tiny_client, api, record):
    [place] = read_catalogue(write_lines(folder / "a.jsonl", [record]))
    expected = pytest.approx(tiny_reranker.rerank("sushi", [place], HERE)[0].score, abs=SAME)
    assert tiny_reranker.rerank("sushi", [record], HERE)[0].score == expected
    assert tiny_client.rerank("sushi", [record], HERE)[0].score == expected
    body = {"query": "sushi", "position": HERE}
    own = api.post("/rerank", json=body | {"candidates": [record]}).json()
    assert own["results"][0]["score"] == expected
    for document in documents_of(record):
        [result] = api.post("/v1/rerank", json=body | {"documents": [document]}).json()["results"]
        assert result["relevance_score"] == expected


@given(RECORDS)
def test_a_place_that_was_read_reads_as_itself_on_the_quick_path_too(record):
    read = PlaceReader()
    place = read(record)
    assert read(place) == read(place | {"not read": {}}) == place


@pytest.mark.parametrize(
    "shape",
    [
        EMPTY_POINT,
        "0101000020E6100000000000000000F87F000000000000F87F",
        "010300000000000000",
        "POINT EMPTY",
        "POINT (NaN NaN)",
        "SRID=4326;MULTIPOLYGON EMPTY",
        "GEOMETRYCOLLECTION EMPTY",
        {"type": "Point", "coordinates": []},
        {"type": "Point", "coordinates": [math.nan, math.nan]},
        {"type": "Polygon", "coordinates": []},
        {"type": "Polygon", "coordinates": None},
        {"type": "GeometryCollection", "geometries": []},
    ],
    ids=str,
)
def test_an_empty_shape_is_no_position(shape):
    assert seen({"name": "Sol", "geom": shape}) == seen("Sol")


@pytest.mark.parametrize(
    "shape",
    [
        "GEOMETRYCOLLECTION(" * 6000 + "POINT(1 2)" + ")" * 6000,
        "010700000001000000" * 7000,
        "POINT (1e999 2)",
    ],
    ids=["WKT", "WKB", "infinite"],
)
def test_a_shape_that_cannot_be_read_is_refused(tiny_client, shape):
    with pytest.raises(InvalidRequestError, match=r"not one point|`lon` must be"):
        tiny_client.rerank("sushi", [{"name": "Sol", "geom": shape}], HERE)


def test_a_position_the_wrong_way_round_is_refused_where_the_candidates_show_it(api, tiny_client):
    swapped, far = [11.576, 48.137], {"name": "Mar", "lat": -30.0, "lon": 150.0}
    answer = api.post("/rerank", json={"query": "a", "position": swapped, "candidates": [SOL]})
    assert (answer.status_code, "wrong way round" in answer.text) == (400, True)
    with pytest.raises(InvalidRequestError, match="wrong way round"):
        tiny_client.rerank("sushi", [far, SOL, {"title": "Luna", "geo": "48.1,11.5"}], swapped)
    near = {"name": "Berbera", "lat": 11.5, "lon": 48.1}
    for places, position in [
        ([SOL], {"lat": 11.576, "lon": 48.137}),
        ([SOL, SOL, near], swapped),
        ([far], swapped),
    ]:
        assert len(seen(*places, position=position)) == len(places)


def test_coordinates_without_the_users_position_are_ranked_and_flagged():
    assert rendered(["Luna", SOL], position=None).lacks_position
    assert not rendered([SOL]).lacks_position
    assert not rendered(["Luna", SOL | {"distance_km": 1}], position=None).lacks_position


def test_an_eleventh_category_is_flagged(tiny_client):
    places = [{"name": "Sol", "categories": ["bar"] * count} for count in (10, 11)]
    flags = {each.index: each.truncated for each in tiny_client.rerank("bar", places)}
    assert flags == {0: False, 1: True}


@pytest.mark.parametrize(
    "text",
    [
        "name: Sol\nrating: [4.5\n",
        "name: Sol\nlocation: !!python/tuple\n- 1\n- 2\n",
        "name: Sol\na: &a [1, 2]\nb: [*a, *a]\n",
        "name: Sol\na: " + "[" * 8000 + "\n",
        'source: osm\n\n{"name": "So',
        "{'name': 'Sol', 'rating': 4.5}",
        "name: Sol\nrating: 4.5\nand a second line\n\nText",
    ],
    ids=lambda text: text[:30],
)
def test_a_written_place_that_cannot_be_read_is_refused_with_the_way_to_send_it(api, text):
    answer = api.post("/v2/rerank", json={"query": "sushi", "documents": ["Luna", text]})
    assert answer.status_code == 400
    assert "candidate 1" in answer.text
    assert "json.dumps" in answer.text


def test_a_body_may_start_with_a_byte_order_mark(api):
    body = json.dumps({"query": "sushi", "texts": ["Sol"]}).encode("utf-8-sig")
    assert api.post("/rerank", content=body).status_code == 200


def test_a_boost_is_passed_on(folder):
    record = {"name": "Sol", "boost": 1.5}
    beside_text = {"text": "Sol", "boost": 1.5}, as_llama_index({"boost": 1.5}, "Sol")
    documents = as_candidates([*documents_of(record), *beside_text], H2CE)
    ways = [*from_each_file(folder, record, Reading()), *documents]
    assert {float(each["boost"]) for each in ways} == {1.5}
