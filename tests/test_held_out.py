"""The kinds of place that are new to the starter stay out of all that it is trained on."""

import importlib
import json
import re
import subprocess
import sys
import tomllib
from collections import Counter

from h2ce.synthesize.book import KINDS
from tests.support import PROJECT, data_file

HELD_OUT = tomllib.loads((PROJECT / "benchmarks/starter/held_out.toml").read_text("utf-8"))


def test_no_new_category_is_in_the_phrase_book():
    known = {noun for kind in KINDS for nouns in kind.nouns.values() for noun in nouns}
    for pattern, nouns in HELD_OUT["kinds"].items():
        assert not known & set(nouns.split(" | "))
        assert not any(re.fullmatch(pattern, kind.nouns["en"][0]) for kind in KINDS)


def test_the_map_editor_adds_kinds_and_terms_but_none_that_is_held_out(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks/starter")
    english = {
        "craft/lutes": {"name": "Lute Maker (Any)", "terms": "theorbo,gut strings,market stall"},
        "shop/musical_instrument": {"name": "Music Store", "terms": "gut strings,guitar"},
        "amenity/casino": {"name": "Gaming House"},
        "office/municipal": {"name": "Municipal Office"},
    }
    german = {"craft/lutes": {"name": "Lautenbauer"}, "office/municipal": {"name": "Rathaus"}}
    translations = {"en": english, "de": german}
    kinds, needs = importlib.import_module("presets").kinds_and_needs(translations)
    assert [kind.nouns for kind in kinds] == [{"en": ["Lute Maker"], "de": ["Lautenbauer"]}]
    assert {need.text: need.kinds for need in needs} == {
        "theorbo": ["Lute Maker"],
        "gut strings": ["Lute Maker", "music store"],
    }


def test_the_two_halves_of_the_cases_have_every_kind_and_right_and_wrong_answers(tmp_path):
    script, places = PROJECT / "benchmarks/starter/cases/draw.py", data_file("places/monaco.jsonl")
    kinds = []
    for half in ("guide", "final"):
        subprocess.run([sys.executable, script, half, places, tmp_path / half], check=True)
        drawn = list(map(json.loads, (tmp_path / half).read_text("utf-8").splitlines()))
        assert all({each["label"] for each in case["candidates"]} == {0, 1} for case in drawn)
        kinds.append(Counter((case["case"], case["language"]) for case in drawn))
    assert kinds[0] == kinds[1]
