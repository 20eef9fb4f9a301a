"""What the starter is measured on cannot be drawn from the phrase book that it is trained on."""

import importlib
import json
import re
import subprocess
import sys
import tomllib
import unicodedata
from functools import cache
from random import Random

import pytest

from h2ce.data.synthesize.rules import Intent
from h2ce.data.synthesize.wording import KINDS, LANGUAGES, QUERIES, wording
from tests.support import PROJECT, data_file

HELD_OUT = tomllib.loads((PROJECT / "benchmarks/starter/held_out.toml").read_text("utf-8"))


def letters(text):
    """Case, accents, spaces and punctuation do not make a wording new."""
    return re.sub(r"\W", "", unicodedata.normalize("NFD", text.lower().replace("{}", "_")))


@cache
def pattern_of(language, choice):
    options = QUERIES[language].get(choice) or choice.split("|")
    text_and_choices = (enumerate(re.split("[<>]", option)) for option in options)
    patterns = (
        "".join(pattern_of(language, part) if i % 2 else letters(part) for i, part in parts)
        for parts in text_and_choices
    )
    return f"(?:{'|'.join(patterns)})"


def can_be_drawn(language, text):
    return any(re.fullmatch(pattern_of(language, intent), letters(text)) for intent in Intent)


@pytest.mark.parametrize("language", LANGUAGES)
def test_no_wording_is_in_the_phrase_book(language):
    random = Random(0)
    assert all(can_be_drawn(language, wording(language, each, random)) for each in [*Intent] * 50)
    for wordings in HELD_OUT["queries"][language].values():
        assert wordings
        assert not [text for text in wordings if can_be_drawn(language, text)]


def test_no_need_is_in_the_phrase_book():
    known = {letters(need) for kind in KINDS for need in kind.needs}
    assert not known & {letters(n) for needs in HELD_OUT["needs"].values() for n in needs.values()}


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


def test_every_case_has_a_right_and_a_wrong_answer(tmp_path):
    script, cases = PROJECT / "benchmarks/starter/cases.py", tmp_path / "cases.jsonl"
    subprocess.run([sys.executable, script, data_file("places/monaco.jsonl"), cases], check=True)
    drawn = map(json.loads, cases.read_text("utf-8").splitlines())
    labels = {frozenset(each["label"] for each in case["candidates"]) for case in drawn}
    assert labels == {frozenset({0, 1})}
