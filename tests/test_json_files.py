import json

import pytest

from h2ce.json_files import BadRecord, Request, scan_records
from h2ce.request import lat_lon

GOOD = json.dumps({"id": "good", "query": "bar", "candidates": ["Sol"]})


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
    records = [record for _, record in scan_records(path, Request)]
    assert [f"bad {r.id}" if isinstance(r, BadRecord) else r.id for r in records] == found


def test_a_position_may_be_an_object_a_pair_or_nulls():
    assert lat_lon({"lat": "48", "lon": 11}) == lat_lon([48, 11]) == (48, 11)
    assert lat_lon({"lat": None, "lon": None}) is None
