"""A catalogue as people save it gives the clean file's places, or a message with the cause."""

import gzip
import json
import math
import struct
from functools import partial

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from h2ce import InvalidRequestError, Reranker
from h2ce.client.catalogue import rank_all
from h2ce.data.files.catalogue import read_catalogue
from h2ce.fields.cells import Notation, number_in
from h2ce.fields.columns import column_of
from tests.places import invented_places
from tests.support import assert_same_ranking, h2ce, write_lines

SOL = {"name": "Café Sol", "categories": ["cafe", "bar"], "address": "Tal 3, Ulm"}
SOL |= {"lat": 48.137, "lon": -11.5, "rating": 4.5, "review_count": 1240}
VELA = {"name": "None", "categories": ["bar"], "lat": 48.0, "lon": 11.25}
HEADER = "name,categories,address,lat,lon,rating,review_count"
ROWS = 'Café Sol,"cafe,bar","Tal 3, Ulm",48.137,-11.5,4.5,1240\nNone,bar,,48,11.25,,\n'
CLEAN = f"{HEADER}\n{ROWS}"
POINT = {"type": "Point", "coordinates": [SOL["lon"], SOL["lat"]]}
SQUARE = {"type": "Polygon", "coordinates": [[[11, 47], [11.5, 47], [11.5, 49], [11, 47]]]}
TAGS = {"name": "Café Sol", "amenity": "cafe;bar", "addr:street": "Tal", "addr:housenumber": 3}
TAGS |= {"addr:city": "Ulm", "rating": "4.5", "reviews": 1240}
BAR = {"name": "None", "shop": "bar"}
FEATURES = [
    {"type": "Feature", "geometry": POINT, "properties": TAGS},
    {"type": "Feature", "geometry": SQUARE, "properties": BAR},
]
VARIANTS = {
    "clean.csv": CLEAN,
    "excel.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n\r\n") + ",,,,,,\r\n",
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "titled.csv": f"Places, by name\nExported in May,,,\n\n{CLEAN}",
    "headings.csv": f" Name ,Category,ADDRESS,Latitude,lng,Rating (0-5),Review Count\n{ROWS}",
    "german.csv": "sep=;\nName;Kategorie;Adresse;Breitengrad;Längengrad;Bewertung;Bewertungen\n"
    "Café Sol;cafe, bar;Tal 3, Ulm;48,137;-11,5;4,5;1.240\nNone;bar;;48;11,25;-;n/a",
    "quoted.csv": f'{HEADER}\n"Café Sol", "[\'cafe\', \'bar\']", "Tal 3, Ulm", "48.137° N", '
    '"11.5 W", "4.5/5", "1,240"\nNone,bar,,48,11.25',
    "tabs.tsv": "title\ttype\tstreet\tcity\tWKT\tstars\tvotes\n"
    "Café Sol\tcafe|bar\tTal 3\tUlm\tPOINT (-11.5 48.137)\t4.5\t1240.0\n"
    "None\tbar\t\t\tPOINT(11.25 48)",
    "lines.jsonl": f"{json.dumps(SOL)}\r\n\r\n{json.dumps(VELA | {'rating': float('nan')})}",
    "list.json": json.dumps([SOL, VELA], indent=1).replace('"lon"', '"Longitude"'),
    "overpass.json": json.dumps(
        {
            "elements": [
                {"type": "node", "lat": 48.137, "lon": -11.5, "tags": TAGS},
                {
                    "type": "way",
                    "center": {"lat": 48, "lon": 11.25},
                    "tags": BAR,
                },
            ]
        }
    ),
    "objects.json": json.dumps(
        [SOL, VELA | {"categories": [{"title": "bar"}], "address": math.nan}]
    ),
    "map.geojson": json.dumps({"type": "FeatureCollection", "features": FEATURES}),
    "features.geojsonl": "\n".join(map(json.dumps, FEATURES)),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_places(tmp_path, name):
    (tmp_path / name).write_bytes(VARIANTS[name].encode())
    assert read_catalogue(tmp_path / name) == [SOL, VELA]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "categories",
    [
        {"categories": {"main": "cafe", "alternate": ["bar"]}},
        {"categories": {"primary": "cafe", "alternate": ["bar"]}},
        {"taxonomy": {"primary": "cafe", "alternates": ["bar"]}, "basic_category": "eatery"},
    ],
)
def test_each_overture_schema_gives_the_same_place(tmp_path, categories, order):
    row = {
        "names": {"primary": "Café Sol"},
        "addresses": [{"freeform": "Tal 3", "locality": "Ulm"}],
    }
    row |= categories | {
        "rating": 4.5,
        "review_count": 1240,
        "seen": pyarrow.scalar(1, pyarrow.timestamp("ns")),
    }
    wkb = struct.pack(f"{order}BI2d", order == "<", 1, SOL["lon"], SOL["lat"])
    parquet.write_table(
        pyarrow.Table.from_pylist([row | {"geometry": wkb}]), tmp_path / "x.parquet"
    )
    feature = {"type": "Feature", "geometry": POINT, "properties": row | {"seen": 1}}
    for path in (tmp_path / "x.parquet", write_lines(tmp_path / "x.geojson", [feature])):
        assert read_catalogue(path) == [SOL]


@pytest.mark.parametrize(
    ("text", "km"),
    [
        ("name,Distance (m)\nSol,1200", 1.2),
        ("name,distance\nSol,1.2 km", 1.2),
        ("name,dist_mi\nSol,1", 1.609344),
        ("name;km\nSol;1,200\nVela;0,5", 1.2),
        ('name,km\nSol,"1,200"\nVela,0.5', 1200),
        ("name,distance_km,distance_m\nSol,,450\nVela,3,", 0.45),
        ("name;distance_m;rating\nSol;1.200;4,5", 1.2),
        ("name,distance_km\nSol,1.200", 1.2),
    ],
)
def test_a_distance_is_read_in_its_own_unit(tmp_path, text, km):
    (path := tmp_path / "x.csv").write_text(text)
    assert read_catalogue(path)[0]["distance_km"] == pytest.approx(km)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", "name,distance\nSol,3", "line 2: `distance` has no unit"),
        ("x.csv", "name;km\nSol;1,200", "a decimal mark or a thousands mark"),
        ("x.csv", "name;lat;lon;km\nSol;48.1;11.5;1,250", "a decimal mark or a thousands mark"),
        ("x.csv", "name;lat;lon;dist_m\nSol;48.1;11.5;1.200", "a decimal mark or a thousands"),
        ("x.csv", "name,reviews\nSol,4.5", "is this column the rating"),
        ("x.csv", 'name,geometry\nSol,"48.1, 11.5"', "latitude comes first"),
        ("x.tsv", 'name\trating\n"Sol\t4\nThe "Pit"\t2', "a quotation mark is astray"),
        ("x.json", '{"names": {"primary": "A"}, "rating": {"food": 4.5}}', "`rating.food` may"),
        ("x.json", '{"name": "\\ud800"}', "line 1: .*surrogate"),
        ("x.csv", "name,guide_rating\nSol,4.5", "`guide_rating` may or may not hold the rating"),
        ("x.csv", 'name,coordinates\nSol,"[48, 11]"', "--column lat_lon=coordinates"),
        ("x.csv", "name,lat,lng,long\nSol,1,2,3", "`long` gives another lon than `lng`"),
        ("x.csv", "name,rating,rating\nSol,1,2", "two columns called `rating`"),
        ("x.csv", "name,rating\nSol,4,5", "line 2 has 3 cells and the header 2"),
        ("x.csv", 'name,rating\n"Sol,4\nVela,3', "line 2: a quotation mark is astray"),
        ("x.csv", "name,rating\n\nSol,good", "line 3: `rating`: 'good' is not a number"),
        (
            "x.csv",
            "name,rating\nSol,8.5",
            "line 2: .* not 8.5; pass --column rating_out_of_10=rating",
        ),
        ("x.csv", "name,lat,lon\nSol,-105,40", "line 2: `lat` must be from -90 to 90"),
        ("x.csv", "Sol,cafe", "holds no place, or no header"),
        ("x.csv", "name\nCafé".encode("cp1252"), "not UTF-8"),
        ("x.csv", "name\n" + "Sol\n" * 4, "past the limit of 3 places"),
        ("x.jsonl", '{"name": "Sol"}\n{"name', "line 2: not valid JSON"),
        ("x.parquet", "name\nSol", "not readable Parquet"),
        ("x.xlsx", "", "no readable workbook"),
        ("x.csv.gz", "name\nSol", "not whole gzip"),
        ("x.csv.gz", gzip.compress(b"name\nSol", mtime=0)[:-9], "not whole gzip"),
        ("x.csv", "name,shop name2\nplaces/Xa1,Sol", "only ids or URLs.*name=shop name2"),
        ("x.json", '{"name": "Sol", "lat": 48.1}', "`lat` and `lon` must be given together"),
        ("x.csv", "name,lat,lon\nSol,41.1,(8.6)", "`lon`: '.8.6.' is not a number"),
        ("x.pdf", "", "must be .csv"),
    ],
)
def test_a_file_in_doubt_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InvalidRequestError, match=cause):
        read_catalogue(tmp_path / name, limit=3)


@given(st.integers(0, 10**8), st.integers(0, 3), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_a_number_reads_back_in_any_notation(thousandths, places, marks):
    text = f"{(km := round(thousandths / 1000, places)):,.{places}f}"
    cell = text.translate(str.maketrans(".,", marks))
    notation = Notation(lambda: [{"km": f"0{marks[0]}5"}])
    assert number_in(cell, column_of("km"), notation, "km") == km


def test_a_catalogue_larger_than_a_request_ranks_as_one_request_would(tiny_client, monkeypatch):
    monkeypatch.setattr("h2ce.client.catalogue.MAX_CANDIDATES", 100)
    places, ask = invented_places(300), partial(tiny_client.rerank, "nearest cafe")
    whole, in_parts = ask(places), rank_all(ask, places, 10)
    assert_same_ranking(in_parts, whole)
    assert [each.id for each in in_parts[:20]] == [each.id for each in whole[:20]]


def test_copies_push_no_contender_out_of_a_large_catalogue(cascade_repository, monkeypatch):
    monkeypatch.setattr("h2ce.client.catalogue.MAX_CANDIDATES", 40)
    places, ask = invented_places(12), partial(Reranker(cascade_repository).rerank, "nearest cafe")
    places += [places[ask(places, top_k=0)[0].index]] * 30
    whole, in_parts = ask(places), rank_all(ask, places, None)
    assert len({each.pointwise for each in whole if each.stage == 2}) > 1
    assert in_parts.order == whole.order


def test_the_command_ranks_a_catalogue_as_it_does_a_request(tiny_server, tiny_client, tmp_path):
    (path := tmp_path / "x.csv").write_text(CLEAN.replace("\n", ",phone\n"), encoding="utf-8")
    rerank = partial(h2ce, "rerank", "--places", path, "--query=bar", "--url", tiny_server.grpc_url)
    expected = [each.pointwise for each in tiny_client.rerank("bar", [SOL, VELA], (48.1, -11.4))]
    for near in ("48.1,-11.4", "48,1; -11,4"):
        done = rerank("--near", near, "--json")
        results = json.loads(done.stdout)["results"]
        assert [each["pointwise"] for each in results] == pytest.approx(expected, abs=1e-4)
    assert "columns not read: phone" in done.stderr
    assert "without --near" in rerank().stderr


def test_a_place_is_not_taken_for_a_list_of_its_own_features(tmp_path):
    place = {"name": "Sol", "categories": ["cafe"]}
    for record in (
        place | {"features": [{"name": "wifi"}], "results": [{"name": "inspection"}]},
        {"name": "Porto", "lat": 41.1, "lon": -8.6, "places": [place]},
        {"name": "Favourites", "results": [place]},
    ):
        assert read_catalogue(write_lines(tmp_path / "places.json", [record])) == [place]


def test_a_sharp_s_in_a_heading_is_read(tmp_path):
    (file := tmp_path / "orte.csv").write_text(
        "Name;Typ;Straße;Hausnummer;Stadt\nSol;Café;Tal;3;Ulm"
    )
    assert read_catalogue(file) == [
        {"name": "Sol", "categories": ["Café"], "address": "Tal 3, Ulm"}
    ]
