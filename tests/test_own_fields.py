"""A format's own fields read the same from every kind of file, and mean nothing else there."""

import csv
import json

import pytest
from msgspec.structs import replace

from h2ce import InvalidRequestError
from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.files.reading import Reading
from h2ce.data.files.requests import read_requests
from h2ce.pipeline.formats.schema import BooleanField, NumberField, TextField, load_format
from tests.support import h2ce, write_lines

OWN = (
    TextField("city", label="in "),
    *(NumberField(key, label=f"{key} ") for key in ("stars", "hygiene_score", "price")),
    BooleanField("open_now", yes="open"),
)
FORMAT = replace(load_format("h2ce"), fields=(*load_format("h2ce").fields, *OWN))
ROWS = [
    {"Name": "Sol", "City": "Porto", "Stars": "5", "hygieneScore": "4,5", "Open Now": "yes"},
    {"Name": "Mar", "City": "Gaia", "Stars": "n/a", "hygieneScore": "1,5", "Open Now": "\\N"},
]
PLACES = [
    {"name": "Sol", "city": "Porto", "stars": 5, "hygiene_score": 4.5, "open_now": True},
    {"name": "Mar", "city": "Gaia", "hygiene_score": 1.5},
]


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def from_a_catalogue(folder, rows, reading):
    return read_catalogue(write_table(folder / "places.csv", rows), reading=reading)


def from_a_table(folder, rows, reading):
    path = write_table(folder / "requests.csv", [{"query": "inn"} | row for row in rows])
    return next(read_requests(path, reading))[1].candidates


def from_json(folder, rows, reading):
    path = write_lines(folder / "requests.jsonl", [{"query": "inn", "candidates": rows}])
    return next(read_requests(path, reading))[1].candidates


@pytest.fixture(params=[from_a_catalogue, from_a_table, from_json])
def read(request, tmp_path):
    """What the model gets of the rows."""

    def places(rows, **columns):
        found = request.param(tmp_path, rows, Reading(columns).for_format(FORMAT))
        return [{k: each[k] for k in FORMAT.keys if each.get(k) is not None} for each in found]

    return places


def test_they_are_read_in_any_spelling_and_are_no_rating_or_address(read, capsys):
    assert read(ROWS) == PLACES
    assert not capsys.readouterr().err


def test_choosing_the_ratings_column_displaces_none_of_them(read):
    rows = [row | {"Note": "3.5"} for row in ROWS]
    assert read(rows, rating="Note") == [place | {"rating": 3.5} for place in PLACES]
    assert [place["stars"] for place in read(rows, stars="Note")] == [3.5, 3.5]


def test_a_mark_in_a_number_goes_by_the_rest_of_its_column(read):
    def prices(*cells):
        return [each["price"] for each in read([{"name": "Sol", "price": c} for c in cells])]

    assert prices("1,200", "9.50") == [1200, 9.5]
    assert prices("1,200", "9,50") == [1.2, 9.5]
    with pytest.raises(InvalidRequestError, match=r"(line 3|candidate 1): `price`.*thousands"):
        prices("7", "1,200")


@pytest.mark.parametrize("read_rows", [from_a_catalogue, from_a_table])
def test_a_table_of_requests_has_a_catalogues_placeholders(read_rows, tmp_path):
    rows = [{"name": "Sol", "lat": "0", "lon": "0", "rating": "0", "reviews": "0"}]
    [place] = read_rows(tmp_path, rows, Reading())
    assert not place.keys() & {"lat", "lon", "rating", "review_count"}


def test_rerank_reads_a_file_as_the_model_that_it_runs(tiny_backbone, tmp_path):
    (format := tmp_path / "format.toml").write_text(
        'version = 1\nname = "inns"\nextends = "h2ce"\n'
        '[[fields]]\nkind = "number"\nkey = "hygiene_score"\nlabel = "clean "\n'
    )
    rows = [{"query": "inn", "name": "Sol", "Hygiene score": each} for each in ("4.5", "1.5")]
    table = write_table(tmp_path / "requests.csv", rows)
    done = h2ce("rerank", table, "--model", tiny_backbone, "--format", format, "--json")
    assert len({result["pointwise"] for result in json.loads(done.stdout)["results"]}) == 2
