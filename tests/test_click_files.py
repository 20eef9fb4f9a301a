"""Reading click logs of pages and of rows, and refusing wrong ones."""

import csv
from datetime import date

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from h2ce import InvalidRequestError
from h2ce.data.clicks import PositionBias
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.reading import Reading
from h2ce.evaluate.run import Evaluation, Settings
from tests.click_logs import log, reading_of, rows_of
from tests.support import write_lines


def test_a_table_reads_as_json_lines_do(tmp_path):
    requests = [each | {"weight": 1 + n % 3} for n, each in enumerate(log(30))]
    with (tmp_path / "log.csv").open("w") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["Session ID", "Query", "Name", "Rating", "Rank", "Clicked", "Weight"])
        for number, each in enumerate(requests):
            for c in each["candidates"]:
                cells = c["name"], c["rating"], c["shown_at"], "Yes" * c["clicked"]
                table.writerow([number, each["query"], *cells, f"{each['weight']},0"])
    with pytest.raises(InvalidRequestError, match=r"line 2 needs a `shown_at`.*--column shown_at="):
        read_labelled(tmp_path / "log.csv")
    lines = read_labelled(write_lines(tmp_path / "log.jsonl", requests))
    rows = read_labelled(tmp_path / "log.csv", reading=Reading({"shown_at": "rank"}))
    assert rows.bias == lines.bias
    np.testing.assert_equal(*([each.judgements for each in f.requests] for f in (rows, lines)))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("by_result", [True, False])
def test_a_warehouses_export_reads_as_pages_do(tmp_path, suffix, by_result):
    pages = [each | {"position": {"lat": 41.1, "lon": -8.6}} for each in log(30)]
    for place in (place for each in pages for place in each["candidates"]):
        place |= {"lat": 41.2, "lon": -8.5, "open_now": place["rating"] > 3, "weight": 2}
    results = [
        {"session_id": number, "query": each["query"], "user": each["position"]} | place
        for number, each in enumerate(pages)
        for place in each["candidates"]
    ]
    records, file = results if by_result else pages, tmp_path / f"export.{suffix}"
    if suffix == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), file)
    else:
        write_lines(file, records)
    read, expected = read_labelled(file), read_labelled(write_lines(tmp_path / "pages", pages))
    assert read.bias == expected.bias
    for ours, theirs in zip(read.requests, expected.requests, strict=True):
        np.testing.assert_equal(ours.judgements, theirs.judgements)
        assert ours.request.position == theirs.request.position
        for key in ("name", "rating", "lat", "lon", "open_now"):
            assert len({tuple(c[key] for c in r.request.candidates) for r in (ours, theirs)}) == 1


def test_a_result_is_not_taken_for_a_list_of_its_features(tmp_path):
    rows = [row | {"features": [{"name": "bm25"}]} for row in rows_of(log(1, exponent=0))]
    [page] = read_labelled(write_lines(tmp_path / "log", rows)).requests
    assert [place["name"] for place in page.request.candidates] == ["Sol"] * 5


def test_a_query_under_another_key_is_asked_for(tmp_path):
    row = {"query_id": 1, "keywords": "bar", "name": "Sol", "shown_at": 1, "clicked": True}
    with pytest.raises(InvalidRequestError, match="--column query=keywords"):
        read_labelled(write_lines(tmp_path / "log", [row]))


def test_a_parquet_files_times_are_read_as_text(tmp_path):
    at = pyarrow.scalar(1, pyarrow.timestamp("ns", "Europe/Lisbon"))
    rows = [row | {"day": date(2026, 12, 1), "query_id": at} for row in rows_of(log(1, 0))]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "log.parquet")
    [(_, request, _)] = read_labelled(tmp_path / "log.parquet").requests
    assert (request.fields["day"], request.id) == ("2026-12-01", "1970-01-01 00:00:00.000000001")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("query,name,relevance,rank,clicked\nbar,Sol,9.1,1,yes", "line 2 needs a `shown_at`"),
        ("query_id,search_term,name,shown_at,clicked\n1,bar,Sol,1,1", "query=search_term"),
        ("query,name,label,shown_at,clicked\nbar,Sol,,1,1\nbar,Mar,2,2,0", "2 needs a `label`"),
        ("query,name,rating,shown_at,clicked\nbar,Sol,4,1,1\nbar,Mar,9,2,0", "line 3: .*rating"),
    ],
)
def test_a_wrong_table_is_refused_at_its_own_line(tiny_reranker, tmp_path, table, cause):
    (file := tmp_path / "log.csv").write_text(table)
    with pytest.raises(InvalidRequestError, match=cause):
        Evaluation(file, Settings([0])).run(tiny_reranker)


def test_the_users_position_in_a_row_is_read_or_asked_for(tmp_path):
    row = {"query": "bar", "name": "Sol", "lat": 41.2, "lon": -8.5, "shown_at": 1, "clicked": True}
    rows = row, row | {"shown_at": 2, "clicked": False}
    here = {"lat": 41.1, "lon": -8.6}
    file = write_lines(tmp_path / "log", [row | {"position": here} for row in rows])
    with pytest.raises(InvalidRequestError, match=r"two positions.*user_lat=position\.lat"):
        read_labelled(file)
    own = write_lines(tmp_path / "own", [row | {"user_location": here} for row in rows])
    assert read_labelled(own).requests[0].request.position == (41.1, -8.6)
    named = Reading({"user_lat": "position.lat", "user_lon": "position.lon"})
    request = read_labelled(file, reading=named).requests[0].request
    assert (request.position, request.candidates[0]["lat"]) == ((41.1, -8.6), 41.2)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"clicked": True}, "needs a `shown_at`"),
        ({"shown_at": 0}, "from 1, not '0'"),
        ({"shown_at": "2026-12-01T10:00"}, "its rank on the page"),
        ({"shown_at": 1.5}, "its rank on the page"),
        ({"shown_at": 1}, "shown at 1, and so is another"),
        ({"shown_at": 2, "clicked": "maybe"}, "`clicked` must be true or false"),
        ({"shown_at": 2, "weight": -1}, "`weight` must be a number, 0 or more"),
    ],
)
def test_a_wrong_log_is_refused_with_its_line_and_the_cause(tmp_path, second, cause):
    wrong = {"query": "bar", "candidates": [{"shown_at": 1, "clicked": 1}, second]}
    with pytest.raises(InvalidRequestError, match=f"line 2: candidate 1.*{cause}"):
        read_labelled(write_lines(tmp_path / "log", [*log(1), wrong]))


def test_a_log_may_count_from_0_and_hold_the_search_engines_own_relevance(tmp_path):
    (table := tmp_path / "log.csv").write_text(
        "query,name,relevance,shown_at,clicked\nbar,Sol,9.1,0,no\nbar,Mar,7.4,1,yes\n"
    )
    [each] = read_labelled(table, PositionBias(1)).requests
    assert (each.labels, list(each.judgements.examination)) == ([0, 1], [1, 0.5])


def test_labels_win_over_clicks_in_the_open(tmp_path, capsys):
    page = {"query": "bar", "candidates": [{"label": 3, "shown_at": 1, "clicked": 1, "Weight": 5}]}
    page["candidates"].append({"label": 0, "shown_at": 2})
    [each] = read_labelled(file := write_lines(tmp_path / "both", [page])).requests
    assert (each.labels, list(each.judgements.weights)) == ([3, 0], [5, 1])
    assert "--column label=" in capsys.readouterr().err
    assert read_labelled(file, reading=Reading({"label": ""})).requests[0].labels == [1, 0]


def test_a_key_that_the_format_reads_is_no_training_key(tmp_path):
    parcel = {"name": "Anvil", "weight": "heavy", "clicked": 7, "label": 1}
    file = write_lines(tmp_path / "parcels", [{"query": "anvil", "candidates": [parcel]}])
    [each] = read_labelled(file, PositionBias(1), reading_of("weight", "clicked")).requests
    assert (each.judgements.weights, each.judgements.examination) == ([1], None)
