import json

import pytest

from h2ce import InvalidRequestError
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.records import BadRecord
from h2ce.data.files.requests import read_requests, scan_requests
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.request import lat_lon
from tests.rendering import each_candidate
from tests.support import PROJECT

GOOD = json.dumps({"id": "good", "query": "bar", "candidates": ["Sol"]})
CLEAN = """{"query": "bar", "position": {"lat": 48.1, "lon": 11.5}, "candidates": [
    {"name": "Sol", "lat": 48.2, "lon": 11.6, "rating": 4.5, "review_count": 1200, "label": 0.5},
    {"name": "Vela", "distance_km": 0.25, "label": 2}]}"""
TABLE = """Judged in May
Query;User lat;User lng;Name;Lat;Lng;Distance (m);Stars;Reviews;Label
bar;48,1;11,5;Sol;48,2;11,6;;4,5;1.200;0,5

bar;48,1;11,5;Vela;;;250;;;2
"""


def as_the_model_sees(path, format="h2ce"):
    [each] = read_labelled(path).requests
    rendered = Renderer(load_format(format))(each.request.encoded())
    return (rendered.query, each_candidate(rendered)), each.labels


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.json", CLEAN.replace('"lon"', '"lng"').replace('"lat"', '"Latitude"')),
        ("a.json", CLEAN.title().replace("Bar", "bar")),
        ("a.json", CLEAN.replace("4.5", '"4,5"').replace("1200", '"1.200"')),
        ("a.json", CLEAN.replace('"distance_km": 0.25', '"distance_m": 250')),
        ("a.json", CLEAN.replace('"distance_km": 0.25', '"distance": "250 m", "rating": ""')),
        ("a.json", CLEAN.replace('"review_count"', '"distance": 9, "score": 3, "reviewCount"')),
        ("a.json", CLEAN.replace('"lat": 48.2, "lon": 11.6', '"geo": {"lat": 48.2, "lng": 11.6}')),
        (
            "a.json",
            CLEAN.replace(
                '"position": {"lat": 48.1, "lon": 11.5}', '"user_lat": 48.1, "user_lng": 11.5'
            ),
        ),
        ("a.csv", TABLE),
        ("a.csv", TABLE.replace("Label", "Label;Position").replace(";0,5", ";0,5;1")),
    ],
)
def test_a_variant_reads_as_the_clean_file_does(tmp_path, name, text):
    (tmp_path / "clean.json").write_text(CLEAN)
    (tmp_path / name).write_bytes(text.encode())
    assert as_the_model_sees(tmp_path / name) == as_the_model_sees(tmp_path / "clean.json")


def test_a_table_keeps_the_columns_of_a_users_format(tmp_path):
    (path := tmp_path / "a.csv").write_text("query,Title,Year,votes,label\nspace,Alien,1979,9,1")
    (_, [film]), _ = as_the_model_sees(path, PROJECT / "client/films.toml")
    assert film.text == "Alien; Year: 1979; obscure"


def test_a_distance_or_rating_is_never_dropped_in_silence(tmp_path, capsys):
    (path := tmp_path / "a.json").write_text(CLEAN.replace("distance_km", "distance"))
    with pytest.raises(
        InvalidRequestError, match=r"candidate 1: `distance` has no unit; pass --column"
    ):
        list(read_requests(path))
    path.write_text(CLEAN.replace("rating", "guide_rating"))
    list(read_requests(path))
    assert "pass --column rating=guide_rating" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f'{{"query\n {GOOD}\n\t{GOOD}\n', ["bad None", "good", "good"]),
        (f'{GOOD}\n{{"query', ["good", "bad None"]),
        ('{"query": "bar", "candidates": [\n{"name": "a"},\n{"name": "b"},\n]}', ["bad None"]),
        (f'[\n{GOOD},\n{{"id": 3, "query": "bar", "candidates": null}}\n]', ["good", "bad 3"]),
    ],
)
def test_a_bad_record_neither_hides_nor_invents_others(tmp_path, text, found):
    (path := tmp_path / "requests").write_text(text)
    records = [record for _, record in scan_requests(path)]
    assert [f"bad {r.id}" if isinstance(r, BadRecord) else r.id for r in records] == found


def test_a_position_may_be_an_object_a_pair_or_nulls():
    assert lat_lon({"lat": "48", "lon": 11}) == lat_lon([48, 11]) == (48, 11)
    assert lat_lon({"lat": None, "lon": None}) is None
