"""The labels and the split of the retrieved workload, on which the published figures rest."""

import importlib
from collections import Counter

import pytest

from tests.support import PROJECT, data_file

HERE = 49.41, 8.70


@pytest.fixture
def workload(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks/retrieved")
    return importlib.import_module("questions")


@pytest.mark.parametrize(
    ("kind", "rule", "labels"),
    [
        ("kind", "cafe", {"near": 2, "far": 1}),
        ("nearest", "cafe", {"near": 2}),
        ("near_me", "cafe & <1 | bar & <1", {"near": 2, "bar": 2}),
        ("name", "=cafe emile", {"far": 2}),
        ("name", "~emile", {"near": 2, "far": 1}),
        ("half_typed_name", "^emi", {"near": 2}),
        ("address", "bar & @7 hauptstrasse", {"bar": 2}),
        ("attribute", "#diet:vegan=yes,only", {"bar": 2}),
        ("nothing", "", {}),
    ],
)
def test_a_rule_labels_places_by_their_fields(workload, kind, rule, labels):
    def place(key, name, category, north, town="heidelberg", tags=None):
        fields = {"id": key, "name": name, "categories": [category], "address": "7 Hauptstraße"}
        return workload.Place(town, fields | {"lat": HERE[0] + north, "lon": HERE[1]}, tags or {})

    places = [
        place("near", "Émile & Co", "cafe", 0.001),
        place("far", "Café Émile", "cafe", 0.02),
        place("bar", "Vela", "bar", 0.002, tags={"diet:vegan": "only"}),
        place("elsewhere", "Café Émile", "cafe", 0, town="monaco"),
    ]
    assert workload.Question(kind, "heidelberg", "", rule).labels(places, HERE) == labels


def test_every_written_kind_is_in_both_halves(workload):
    questions = [each for each in workload.written() if each.town != "boulder"]
    assert len(questions) >= 400
    halves = Counter(kind for kind, _ in {(each.kind, each.half) for each in questions})
    assert set(halves.values()) == {2}


def test_every_rule_finds_a_real_place(workload):
    catalogues = importlib.import_module("places")
    folder = data_file("places/tagged_test.jsonl").parent
    places = catalogues.four_towns(folder) + catalogues.boulder(folder)
    for question in [*workload.written(), *workload.drawn(catalogues.four_towns(folder))]:
        own = [place for place in places if place.town == question.town]
        found = any(workload._fits(question.rule, place, km=0) for place in own)
        assert found == (question.kind != "nothing"), question
