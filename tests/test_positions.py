"""However a document says where it is, its distance counts or it is refused, on every interface."""

import json
import struct

import httpx
import pytest

from h2ce import InvalidRequestError
from h2ce.api.geo import haversine_km
from h2ce.data.files.requests import read_requests
from tests.support import SAME, rest_command, write_lines

HERE, LAT, LON = (41.1475, -8.611), 41.2, -8.5
KM = haversine_km(HERE, (LAT, LON))
SPELLINGS = [
    {"latitude": LAT, "longitude": LON},
    {"lat": LAT, "lng": LON},
    {"Lat": str(LAT), "Long": str(LON)},
    {"location": {"lat": LAT, "lon": LON}},
    {"location": f"{LAT},{LON}"},
    {"location": f"POINT ({LON} {LAT})"},
    {"location": {"type": "Point", "coordinates": [LON, LAT]}},
    {"geometry": {"location": {"lat": LAT, "lng": LON}, "viewport": {"northeast": {"lat": 1}}}},
    {"_geoloc": [{"lat": LAT, "lng": LON}], "position": 3},
    {"_geo": {"lat": LAT, "lng": LON}, "distance": 0.23, "location": "Porto"},
    {"store_lat": LAT, "store_lon": LON},
    {"store_location": f"{LAT}, {LON}, 12"},
    {"_source": {"location": f"{LAT},{LON}"}},
    {"meta": {"location": {"lat": LAT, "lon": LON}}},
    {"geom": struct.pack("<BI2d", 1, 1, LON, LAT).hex()},
    {"_geoDistance": 1000 * KM},
    {"geo_distance_meters": {"location": 1000 * KM}, "location": [LAT, LON]},
    {"distance": f"{KM} km"},
    {"distanceMeters": 1000 * KM},
]
IN_DOUBT = [
    ({"location": [LON, LAT]}, "latitude comes first"),
    ({"distance": 900}, "has no unit"),
    ({"pickup_lat": LAT, "pickup_lon": LON}, "may or may not"),
    ({"location": "ez3fh5bq"}, "geohash"),
    ({"location": [f"{LAT},{LON}", "3,4"]}, "not one point"),
    ({"location": "41° 12′ N, 8° 30′ W"}, "not one point"),
    ({"entrance_point": f"{LAT},{LON}"}, "may or may not"),
    ({"_rankingInfo": {"geoDistance": 900}}, "may or may not"),
    ({"distance": {"value": 9, "unit": "mi"}}, "may or may not"),
    ({"fields": {"distance": [32.1]}}, "has no unit"),
    ({"latitude": LAT}, "must be given together"),
    ({"location": {"lat": LAT, "lon": LON}, "geo": {"lat": 3, "lon": 4}}, "another lat"),
    ({"_geoloc": [{"lat": LAT, "lng": LON}, {"lat": 3, "lng": 4}]}, "not one point"),
]


@pytest.fixture(scope="module")
def api(tiny_server):
    with (
        rest_command(tiny_server.grpc_url) as url,
        httpx.Client(base_url=url, trust_env=False) as http,
    ):
        yield http


@pytest.fixture(scope="module")
def expected(tiny_client):
    known, unknown = (
        tiny_client.rerank("bar", [{"name": "Sol"} | own])[0] for own in ({"distance_km": KM}, {})
    )
    assert abs(known.score - unknown.score) > 100 * SAME
    return pytest.approx(known.score, abs=SAME)


@pytest.mark.parametrize("spelling", SPELLINGS, ids=json.dumps)
def test_the_distance_counts(tiny_reranker, tiny_client, api, expected, tmp_path, spelling):
    place, asked = {"name": "Sol"} | spelling, {"query": "bar", "position": HERE}
    [(_, in_a_file)] = read_requests(write_lines(tmp_path / "x", [asked | {"candidates": [place]}]))
    for reranker, places in (
        (tiny_reranker, [place]),
        (tiny_client, [place]),
        (tiny_client, in_a_file.candidates),
    ):
        assert reranker.rerank("bar", places, HERE)[0].score == expected
    for body in (
        {"documents": [json.dumps(place)]},
        {"documents": [{"text": "Sol"} | spelling]},
        {"documents": [{"title": "Sol"} | spelling], "rank_fields": ["title"]},
    ):
        [result] = api.post("/v1/rerank", json=asked | body).json()["results"]
        assert result["relevance_score"] == expected


@pytest.mark.parametrize(("spelling", "cause"), IN_DOUBT)
def test_one_in_doubt_is_refused(tiny_reranker, api, spelling, cause):
    with pytest.raises(InvalidRequestError, match=f"candidate 1: .*{cause}"):
        tiny_reranker.rerank("bar", ["Vela", {"name": "Sol"} | spelling], HERE)
    body = {"query": "bar", "position": HERE, "documents": [{"text": "Sol"} | spelling]}
    assert api.post("/v1/rerank", json=body).status_code == 400


def test_the_position_in_a_query_may_be_typed_loosely(tiny_reranker, expected):
    place = {"name": "Sol", "lat": LAT, "lon": LON}
    assert tiny_reranker.rerank(f"bar;position:{HERE[0]},{HERE[1]}", [place])[0].score == expected


def test_rank_fields_count_beside_a_places_other_fields_or_are_refused(api):
    def post(document, **options):
        return api.post("/v1/rerank", json={"query": "bar", "documents": [document]} | options)

    titled = {"title": "Sol", "categories": ["bar"]}
    scores = [
        answer.json()["results"][0]["relevance_score"]
        for answer in (post(titled, rank_fields=["title"]), post(titled | {"name": "Sol"}))
    ]
    assert scores[0] == scores[1]
    assert post(titled, rank_fields=["Title"]).status_code == 400


def test_what_cannot_be_a_distance_changes_nothing(tiny_reranker):
    others = {"location": "Porto", "position": 2, "_distance": 0.3, "km_to_beach": 4, "platform": 9}
    plain, *same = (
        tiny_reranker.rerank("bar", [{"name": "Sol"} | own], position)[0].score
        for own, position in (({}, HERE), (others, HERE), ({"location": [LON, LAT]}, None))
    )
    assert same == [plain, plain]


@pytest.mark.parametrize(
    "position",
    [
        {"latitude": HERE[0], "longitude": HERE[1]},
        {"lat": HERE[0], "lng": HERE[1]},
        {"type": "Point", "coordinates": HERE[::-1]},
        f"{HERE[0]}, {HERE[1]}",
    ],
)
def test_the_users_position_has_the_same_spellings(api, expected, position):
    body = {
        "query": "bar",
        "position": position,
        "texts": [json.dumps({"name": "Sol"} | SPELLINGS[0])],
    }
    assert api.post("/rerank", json=body).json()[0]["score"] == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"lat": HERE[0], "lng": HERE[1], "distance_km": 5},
        {"userLatitude": HERE[0], "userLongitude": HERE[1], "user": "u12345"},
        {"user_location": {"lat": HERE[0], "lon": HERE[1]}, "location": "Porto"},
        {"near": f"{HERE[0]},{HERE[1]}", "filter": {"box": {"lat": 1, "lon": 2}}},
        {"aroundLatLng": f"{HERE[0]}, {HERE[1]}", "origin": "web01"},
        {"user": {"lat": HERE[0], "lon": HERE[1]}},
        {"current_location": f"{HERE[0]},{HERE[1]}", "search_id": "q12345"},
    ],
)
def test_the_users_position_may_stand_under_another_key(api, expected, keys, tmp_path):
    body = {"query": "bar", "candidates": [{"name": "Sol"} | SPELLINGS[0]]} | keys
    assert api.post("/rerank", json=body).json()["results"][0]["score"] == expected
    [(_, request)] = read_requests(write_lines(tmp_path / "requests.jsonl", [body]))
    assert request.position == HERE


@pytest.mark.parametrize(
    "keys", [{"near": list(HERE)}, {"lat": HERE[0]}, {"pickup_lat": 1, "pickup_lon": 2}]
)
def test_a_users_position_that_is_in_doubt_is_refused(api, keys):
    answer = api.post("/rerank", json={"query": "bar", "texts": ["Sol"]} | keys)
    assert answer.status_code == 400
    assert "position" in answer.json()["error"]


@pytest.mark.parametrize(
    "columns", ["user_lat,user_long\nbar,Sol,{},{}", 'User Location\nbar,Sol,"{}, {}"']
)
def test_the_users_position_in_a_table(columns, tmp_path):
    (table := tmp_path / "requests.csv").write_text("query,name," + columns.format(*HERE))
    [(_, request)] = read_requests(table)
    assert request.position == HERE
