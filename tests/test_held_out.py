"""The kinds of place that are new to the starter stay out of all that it is trained on."""

import importlib
import json
import re
import subprocess
import sys
import tomllib
from collections import Counter

from h2ce.synthesize.wording import KINDS
from tests.support import PROJECT, data_file

HELD_OUT = tomllib.loads((PROJECT / "benchmarks/starter/held_out.toml").read_text("utf-8"))


def test_no_new_category_is_in_the_phrase_book():
    known = {noun for kind in KINDS for nouns in kind.nouns.values() for noun in nouns}
    for pattern, nouns in HELD_OUT["kinds"].items():
        assert not known & set(nouns.split(" | "))
        assert not any(re.fullmatch(pattern, kind.nouns["en"][0]) for kind in KINDS)


def test_no_new_category_and_no_shared_word_comes_from_the_map_editor(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks/starter")
    english = {
        "shop/farm": {"name": "Farm Stand (Roadside)", "terms": "eggs,produce,market stall"},
        "landuse/farm": {"name": "Farmland", "terms": "produce"},
        "shop/hifi": {"name": "Hifi Store"},
        "amenity/casino": {"name": "Gaming House"},
        "office/municipal": {"name": "Municipal Office"},
    }
    german = {"shop/hifi": {"name": "HiFi-Laden"}, "office/municipal": {"name": "Rathaus"}}
    kinds = importlib.import_module("presets").kinds({"en": english, "de": german})
    assert {kind.categories.pattern: kind.nouns for kind in kinds} == {
        "farm stand": {"en": ["Farm Stand", "eggs"]},
        "farmland": {"en": ["Farmland"]},
        "hifi store|hifi": {"en": ["Hifi Store"], "de": ["HiFi-Laden"]},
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
