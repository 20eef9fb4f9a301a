"""Click logs as they are kept: events, counts, later pages, and ids that a catalogue explains."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import InvalidRequestError
from h2ce.data.clicks import PositionBias
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.reading import Reading
from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format
from tests.support import write_lines

CASES, FORMAT = Path(__file__).with_name("cases"), load_format("h2ce")
CATALOGUE = """id,name,lat,lon,rating,distance_km,permanently_closed
1,Sol,41.16,-8.6,4.5,77,
2,Mar,41.151,-8.6,3,77,yes
3,Luz,41.2,-8.6,2,77,
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("logs")).joinpath("places.csv").write_text(CATALOGUE)
    return folder


def read(path, places=None, **columns):
    reading = Reading(columns, places=places).for_format(FORMAT)
    return read_labelled(path, PositionBias(1), reading).requests


def table(folder, *lines):
    (path := folder / "log.csv").write_text("\n".join(lines))
    return path


def texts(page):
    return Renderer(FORMAT)(page.request.encoded()).texts


def event(action, search, place, ordinal):
    about = {"object": {"object_id": place}, "position": {"ordinal": ordinal, "x": 640, "y": 300}}
    return {"id": "e7", "action_name": action, "query_id": search, "event_attributes": about}


def record(search, ids):
    """With the query that the engine was sent, which is not the user's."""
    asked = {"query_id": search, "user_query": "bar", "query": '{"match_all": {}}'}
    return asked | {"query_attributes": {"lat": 41.15, "lon": -8.6}, "query_response_hit_ids": ids}


def test_impressions_and_a_click_make_one_page():
    [page] = read(CASES / "events.ndjson")
    assert (page.request.query, texts(page)) == ("pharmacy", ["Cafe Tolo", "Robles Pharmacy"])
    assert (page.labels, page.judgements.examination.tolist()) == ([0, 1], [1, 0.5])


def test_a_compressed_log_reads_the_same(tmp_path):
    (path := tmp_path / "log.jsonl.gz").write_bytes(
        gzip.compress((CASES / "events.ndjson").read_bytes())
    )
    assert [page.labels for page in read(path)] == [[0, 1]]


@given(
    st.lists(st.tuples(st.permutations("123"), st.sets(st.sampled_from("12"))), max_size=3),
    st.sampled_from([None, 0, 1]),
    st.randoms(),
)
def test_events_in_any_order_and_number_give_the_same_pages(folder, pages, top, random):
    pages, events = [("123", {"2"}), *pages], []
    for search, (ids, clicked) in enumerate(pages):
        events.append(record(search, list(ids)))
        for rank, place in enumerate(ids, top or 0):
            actions = ["impression"] * (top is not None) + ["click"] * (place in clicked)
            events += [event(each, search, int(place), rank) for each in [*actions, "hover"]]
    events += random.sample(events, 3)
    random.shuffle(events)
    found = read(write_lines(folder / "events.ndjson", events), folder / "places.csv")
    assert len(found) == len(pages)
    for _, request, (labels, weights, looks) in found:
        ids, clicked = pages[request.id]
        assert (request.query, request.position) == ("bar", (41.15, -8.6))
        assert [str(each["id"]) for each in request.candidates] == list(ids)
        np.testing.assert_allclose(
            [labels, weights, 1 / looks], [[each in clicked for each in ids], [1, 1, 1], [1, 2, 3]]
        )


def test_what_is_left_out_is_counted_and_another_action_may_be_the_click(folder, capsys):
    events = [event("click", "q", "1", 1), event("call", "q", "2", 2), event("click", "q", "9", 4)]
    path = write_lines(folder / "events.ndjson", [record("q", ["1", "2", "3"]), *events])
    assert read(path, folder / "places.csv")[0].labels == [1, 0, 0]
    notes = capsys.readouterr().err
    assert "`call` events, left out: 1, first at line 3" in notes
    assert "clicks on nothing that was shown, left out: 1, first at line 4" in notes
    assert read(path, folder / "places.csv", click_action="call")[0].labels == [0, 1, 0]


def test_counts_stand_for_so_many_showings(folder):
    [page] = read(CASES / "counts.csv")
    assert (page.labels, page.judgements.weights.tolist()) == ([0.005, 0.45, 0], [200] * 3)
    rows = 'bar,Sol,1,"1,000",300', "bar,Mar,1,500,0", "bar,Sol,2,3000,500", "bar,Luz,3,0,0"
    [page] = read(table(folder, "query,name,shown_at,views,clicks", *rows))
    assert texts(page) == ["Sol", "Mar"]
    np.testing.assert_allclose(page.judgements, [[0.2, 0], [4000, 500], [0.625, 1]])


@pytest.mark.parametrize("has_id", [True, False])
def test_a_click_that_a_join_repeats_is_one_click(folder, has_id):
    rows = "query,name,shown_at,clicked", "bar,Mar,2,1", "bar,Sol,1,0", "bar,Mar,2,1"
    ids = ["query_id,", *["7,"] * 3] if has_id else [""] * 4
    [page] = read(table(folder, *map(str.__add__, ids, rows)))
    assert texts(page) == ["Sol", "Mar"]
    np.testing.assert_equal(list(page.judgements), [[0, 1], [1, 1], [1, 0.5]])


@pytest.mark.parametrize(
    ("slots", "ranks"),
    [
        ([",21", ",22", ",23"], [1, 2, 3]),
        ([",2", ",3", ",4"], [2, 3, 4]),
        (["1,1", "1,2", "2,3", "2,4"], [1, 2, 1, 2]),
        (["1,1", "1,2", "2,1", "2,2"], [1, 2, 1, 2]),
    ],
)
def test_opening_a_later_page_counts_as_a_look(folder, slots, ranks):
    rows = (f"bar,Sol {n},{slot},{n == 0}" for n, slot in enumerate(slots))
    [page] = read(table(folder, "query,name,page,shown_at,clicked", *rows))
    assert (1 / page.judgements.examination).tolist() == ranks


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("query,name,shown_at,clicked bar,Sol,3,1 pub,Mar,1,1", "shown and not clicked"),
        ("query_id,query,action,name,shown_at 1,bar,click,Sol,3", "shown and not clicked"),
        ("query,name,shown_at,views,clicks bar,Sol,1,5,6", "line 2: `clicks` .* '6' in '5'"),
        ("query,name,shown_at,clicks bar,Sol,1,6", "needs a count of `views`"),
        ("query,name,shown_at,clicked bar,Sol,1,0 bar,Sol,1,0", "line 3 .* a `query_id`"),
        ("query,id,shown_at,clicked bar,1,1,0 bar,2,2,1", "--places CATALOGUE"),
    ],
)
def test_a_log_that_cannot_teach_is_refused(folder, lines, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(table(folder, *lines.split()))


def test_a_catalogue_gives_the_fields_that_the_log_lacks(folder, capsys):
    rows = (f"bar,41.15,-8.6,{row}" for row in ("1,1,0,1.5", "9,2,0,", "2.0,3,1,"))
    path = table(folder, "query,user_lat,user_lon,id,shown_at,clicked,rating", *rows)
    [page] = read(path, folder / "places.csv")
    assert texts(page) == ["Sol; nearby; terrible", "Mar; steps away; average"]
    assert (1 / page.judgements.examination).tolist() == [1, 3]
    assert "not in the catalogue, left out: 1, first at line 3" in capsys.readouterr().err
    with pytest.raises(InvalidRequestError, match=r"no `id` in .* is in"):
        read(table(folder, "query,id,shown_at,clicked", "bar,9,1,1"), folder / "places.csv")


def test_a_choice_of_column_applies_to_the_file_that_has_it(folder):
    places = write_lines(folder / "own.jsonl", [{"id": n, "called": f"Sol {n}"} for n in (1, 2)])
    shown = [{"id": 5, "key": n, "shown_at": n, "clicked": n == 2} for n in (1, 2)]
    (path := folder / "log.json").write_text(json.dumps({"query": "bar", "candidates": shown}))
    assert texts(read(path, places, id="key", name="called")[0]) == ["Sol 1", "Sol 2"]
    with pytest.raises(InvalidRequestError, match="no column `nope`"):
        read(path, places, id="key", name="called", rating="nope")


def search(ids, **more):
    asked = {"query_id": "q", "user_query": "bar", "user_lat": 41.15, "user_lon": -8.6}
    return asked | {"shown_ids": list(ids)} | more


def act(action="click", **more):
    return {"query_id": "q", "action_name": action} | more


@pytest.mark.parametrize(
    ("events", "labels", "ranks"),
    [
        ([search("123"), act(object_id=2, shown_ids=["1", "2"])], [0, 1, 0], [1, 2, 3]),
        ([search("12", page=1), search("3", page=2), act(ordinal=1, page=2)], [0, 0, 1], [1, 2, 1]),
        ([search("123"), act(ordinal=0), act(ordinal=1)], [1, 1, 0], [1, 2, 3]),
        ([search("789123"), act(object_id=1)], [1, 0, 0], [4, 5, 6]),
        ([act(object_id=1, user_lat=48, user_lon=11), search("123")], [1, 0, 0], [1, 2, 3]),
        ([{"action_name": "page_view"}, search("123"), act(object_id=3)], [0, 0, 1], [1, 2, 3]),
        ([act(object_id=3, label="result card"), search("123")], [0, 0, 1], [1, 2, 3]),
    ],
)
def test_a_click_lands_on_its_own_result_at_its_own_rank(folder, events, labels, ranks):
    [page] = read(write_lines(folder / "events.ndjson", events), folder / "places.csv")
    assert (page.labels, page.request.position) == (labels, (41.15, -8.6))
    np.testing.assert_allclose(1 / page.judgements.examination, ranks)


def test_an_events_own_type_and_position_are_not_the_places(folder):
    own = {"type": "track", "lat": 41.15, "lon": -8.6}
    shown = [act("impression", object_id=n, ordinal=n, **own) for n in (1, 2)]
    path = write_lines(folder / "events.ndjson", [search("12"), *shown, act(object_id=2)])
    [page] = read(path, folder / "places.csv")
    assert texts(page) == ["Sol; nearby; excellent", "Mar; steps away; average"]
