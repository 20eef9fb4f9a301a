"""Catalogues whose columns are not ours, workbooks, and what `h2ce inspect` says of them."""

import gzip
import json
import re
from datetime import date
from pathlib import Path

import openpyxl
import pytest
from typer.testing import CliRunner

from h2ce import InvalidRequestError, Reranker
from h2ce.cli.app import app
from h2ce.data.files.catalogue import places_by_row, read_catalogue
from h2ce.data.files.reading import Reading
from h2ce.data.files.requests import read_requests
from tests.support import data_file, h2ce, write_lines

CASES, NEAR = Path(__file__).with_name("cases"), (41.1475, -8.611)
ROWS = [
    ["Name", "Category", "Street", "House number", "Lat", "Lon", "Rating", "Opened"],
    ["Tolo", "cafe", "Quay Road", 9, 41.148, -8.611, 4.5, date(2020, 1, 1)],
    [1900, "bar", None, None, 41.153, -8.611, "#N/A", None],
]
PLACES = [
    {"name": "Tolo", "categories": ["cafe"], "address": "Quay Road 9", "rating": 4.5}
    | {"lat": 41.148, "lon": -8.611},
    {"name": "1900", "categories": ["bar"], "lat": 41.153, "lon": -8.611},
]


@pytest.fixture(scope="module")
def starter():
    return Reranker("starter")


def write_workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def inspected(*arguments):
    """Each line, with two spaces between its cells."""
    done = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)
    return [re.sub(" {2,}", "  ", line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("name", "query", "best"),
    [
        ("places-api-new.json", "Bramblewood", {"name": "Bramblewood"}),
        ("open-places.parquet", "nearest pharmacy", {"name": "Oakley's"}),
        ("cuisine-style.csv", "italian", {"name": "Harbour 9"}),
        ("commune.csv", "Le Rivage Orlane", {"address": "9 quai Bas, Orlane"}),
        ("branches.geojson", "Norda Harbourside", {"lat": 41.16}),
        ("closed.json", "nearest pharmacy", {"name": "Robles"}),
        ("saved-places.json", "pharmacy", {"name": "Oakley Pharmacy"}),
        ("minus-one.csv", "best restaurant", {"name": "Olmo"}),
        ("linked-data.json", "museo", {"name": "Museo del Sal", "address": "Calle Olmedo 5"}),
        ("places.csv.gz", "pharmacy", {"name": "Robles"}),
    ],
)
def test_the_right_place_comes_first(starter, name, query, best):
    places = read_catalogue(CASES / name, reading=Reading().for_format(starter.model_info().format))
    assert places[starter.rerank(query, places, NEAR)[0].index].items() >= best.items()


def test_a_brand_is_another_name():
    places = read_catalogue(CASES / "brand.geojson")
    assert [place.get("other_names") for place in places] == [["Orlo"], ["Petra"], None]


def test_openstreetmaps_own_tags_are_read():
    path = data_file("places/tagged_train.jsonl")
    records = map(json.loads, path.read_text("utf-8").splitlines())
    for record, place in zip(records, read_catalogue(path), strict=True):
        tags, attributes = record["tags"], place.get("attributes", [])
        names = place["name"], *place.get("other_names", ())
        assert "branch" in tags or tags.get("name:en", tags["name"]) in names
        assert ("vegan" in attributes) == (tags.get("diet:vegan") in ("yes", "only"))
        assert ("wheelchair accessible" in attributes) == (tags.get("wheelchair") == "yes")


@pytest.mark.parametrize(
    ("name", "rows", "line"),
    [
        ("closed.json", [1], "closed for good, left out: 1, first at item 1"),
        (
            "saved-places.json",
            [1, 2],
            "empty records, left out: 1, first at line 1, features item 1",
        ),
        ("minus-one.csv", [0, 1, 2], "read as missing: 1, first at line 3"),
    ],
)
def test_what_is_left_out_is_counted_in_one_line(capsys, name, rows, line):
    assert list(places_by_row(CASES / name)) == rows
    assert capsys.readouterr().err.count(line) == 1


@pytest.mark.parametrize(
    ("keys", "is_closed"),
    [
        ({"business_status": "CLOSED_PERMANENTLY"}, True),
        ({"operating_status": "permanently_closed"}, True),
        ({"date_closed": "2021-03-01"}, True),
        ({"Permanently closed": "yes"}, True),
        ({"business_status": "CLOSED_TEMPORARILY"}, False),
        ({"closed": True, "status": "closed", "date_closed": ""}, False),
    ],
)
def test_only_a_place_that_is_closed_for_good_is_left_out(tmp_path, keys, is_closed):
    places = [{"name": "Sol"} | keys, {"name": "Mar"}]
    path = write_lines(tmp_path / "places.jsonl", places)
    assert len(read_catalogue(path)) == 2 - is_closed
    [(_, request)] = read_requests(write_lines(path, [{"query": "bar", "candidates": places}]))
    assert len(request.candidates) == 2


def test_a_results_index_is_its_row_in_the_file(tiny_server):
    options = "--query=pharmacy", "--json", "--url", tiny_server.grpc_url
    done = h2ce("rerank", "--places", CASES / "closed.json", *options)
    assert [result["index"] for result in json.loads(done.stdout)["results"]] == [1]


def test_a_list_is_found_under_any_key_or_asked_for(tmp_path):
    wrapped = {"meta": {"links": [{"href": "x"}]}, "antwort": {"orte": PLACES}}
    path = write_lines(tmp_path / "a.json", [wrapped])
    assert read_catalogue(path) == PLACES
    write_lines(path, [{"ads": PLACES[:1], "organic": PLACES}])
    with pytest.raises(InvalidRequestError, match="--column places=ads or --column places=organic"):
        read_catalogue(path)
    assert read_catalogue(path, reading=Reading({"places": "organic"})) == PLACES


def test_a_workbook_is_read_from_the_sheet_that_holds_places(tmp_path):
    titled = [["Places, by name"], [], *([None, *row] for row in ROWS), []]
    path = write_workbook(tmp_path / "a.xlsx", Notes=[["Made in May"]], Empty=[], Porto=titled)
    assert read_catalogue(path) == PLACES
    write_workbook(path, Porto=ROWS, Gaia=ROWS[:2])
    with pytest.raises(InvalidRequestError, match="--column places=Porto or --column places=Gaia"):
        read_catalogue(path)
    assert read_catalogue(path, reading=Reading({"places": "Gaia"})) == PLACES[:1]


def test_a_cell_that_is_merged_down_a_column_holds_for_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our places"], ["Category", "Name"], ["bar", "Sol"], [None, "Mar"], [None, "Rio"]):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A4")
    book.save(path := tmp_path / "a.xlsx")
    assert [each.get("categories") for each in read_catalogue(path)] == [["bar"], ["bar"], None]


def test_requests_may_be_a_workbook_or_gzip(tmp_path):
    rows = [["Query", *ROWS[0]], *(["bar", *row] for row in ROWS[1:])]
    request = json.dumps({"query": "bar", "candidates": PLACES})
    (packed := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(request.encode()))
    for path in (write_workbook(tmp_path / "a.xlsx", Log=rows), packed):
        [(_, found)] = read_requests(path)
        assert all(a.items() >= b.items() for a, b in zip(found.candidates, PLACES, strict=True))


def test_inspect_shows_each_columns_use_and_the_models_text():
    lines = inspected(CASES / "places-api-new.json", "--near", "41.1475,-8.611")
    assert lines[1].startswith("name  not read: `displayName.text` gives the name  places/Xa1 | ")
    assert "displayName.text  name  Cafe Tolo | Bramblewood | Beanery" in lines
    assert "displayName.languageCode  not read: no such field  en" in lines
    assert "  Bramblewood; cafe; short walk" in lines
    lines = inspected(CASES / "brand.geojson", "--format", "poiss")
    assert "properties.brand  not read: the format has no other_names  Orlo | Petra" in lines


def test_inspect_shows_a_file_that_would_be_refused_and_takes_the_flag(tmp_path):
    (path := tmp_path / "a.csv").write_text("name,distance,Note\nSol,300,4.5\nMar,20,3")
    lines = inspected(path)
    assert "Note  not read, unless --column rating=Note  4.5 | 3" in lines
    assert re.match(r"Rows that would be refused: 2\. .*--column distance_m=distance", lines[-1])
    flags = "--column=distance_m=distance", "--column=rating=Note"
    assert inspected(path, *flags)[-2:] == [
        "  Sol; short walk; excellent",
        "  Mar; right here; average",
    ]


def test_an_escape_in_a_file_reaches_the_terminal_as_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("name,\x1b[2J score\n\x1b[2JSol,4.5")
    assert "\x1b" not in "".join(inspected(path))
    for columns in ({"rating": "nope"}, {}):
        with pytest.raises(InvalidRequestError, match=r"\[2J score.*h2ce inspect") as refusal:
            read_catalogue(path, reading=Reading(columns))
        assert "\x1b" not in str(refusal.value)


CAFES = [{"name": "Sol", "lat": 41.1, "lon": -8.6}, {"name": "Mar", "lat": 41.2, "lon": -8.6}]


@pytest.mark.parametrize(
    ("wrapper", "columns"),
    [
        ({"city": "Porto", "cafes": CAFES}, {}),
        ({"name": "Porto", "lat": 41.1, "lon": -8.6, "results": CAFES}, {}),
        ({"name": "Porto", "lat": 41.1, "lon": -8.6, "cafes": CAFES}, {"places": "cafes"}),
    ],
)
def test_a_wrapper_may_have_fields_of_a_place(tmp_path, wrapper, columns):
    path = write_lines(tmp_path / "reply.json", [wrapper])
    assert read_catalogue(path, reading=Reading(columns)) == CAFES


def test_a_list_that_is_passed_over_is_named(tmp_path, capsys):
    path = write_lines(tmp_path / "reply.json", [{"cafes": CAFES, "bars": [{"name": "Lua"}]}])
    assert read_catalogue(path) == CAFES
    assert "`cafes` is read, and not: bars" in capsys.readouterr().err
