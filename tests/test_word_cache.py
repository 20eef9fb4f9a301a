"""Words that are remembered one by one give the ids of the whole text."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer

from h2ce.pipeline import words
from h2ce.pipeline.vocabulary import Preparation, Vocabulary
from tests import reference

BITS = [
    *["cafe", "Bäckerei", "ΟΔΟΣ", "12", "it's", ";", ",", "寿司", "🇵🇹", "👍🏽", "</s>", "x" * 41],
    *[" ", " ", " ", " ", "\t", "\xa0", "\u200b", "\u200d", "\0", "▁", "\ufffd", "\xb4", "\ufdfa"],
    *["\u0301", "\u0340", "\uff9e", "\u0e33", "\u0d4e"],
]
TEXTS = st.lists(st.sampled_from(BITS) | st.characters(codec="utf-8"), max_size=9).map("".join)
# As transformers now writes XLM-R's tokenizer, which no longer splits at every kind of space.
_COLLAPSING = [
    {"type": "Strip", "strip_left": False, "strip_right": True},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"},
]


@pytest.fixture(scope="module", params=["Unigram", "Unigram with Metaspace alone", "WordPiece"])
def vocabulary(request, tmp_path_factory):
    name = reference.BERT if request.param == "WordPiece" else reference.MULTILINGUAL
    path = Path(hf_hub_download(name, "tokenizer.json"))
    if "alone" in request.param:
        spec = json.loads(path.read_bytes())
        spec["model"]["vocab"] = spec["model"]["vocab"][:20_000]
        spec["normalizer"] = {"type": "Sequence", "normalizers": [spec["normalizer"], *_COLLAPSING]}
        spec["pre_tokenizer"] = spec["pre_tokenizer"]["pretokenizers"][-1]
        (path := tmp_path_factory.mktemp("metaspace") / path.name).write_text(json.dumps(spec))
    return Vocabulary(path, Preparation(lower_case=request.param == "Unigram"))


@settings(max_examples=150)
@given(st.lists(TEXTS, max_size=8))
def test_the_ids_are_those_of_the_whole_text(vocabulary, texts):
    actual = [np.frombuffer(ids, np.int32).tolist() for ids in vocabulary.encode(texts)]
    assert actual == [each.ids for each in vocabulary.locate(texts)]


def test_only_new_words_are_tokenized_and_the_cache_is_bounded(vocabulary):
    cache = vocabulary.words
    cache(["Rua Nova 12; cafe"])
    with mock.patch.object(cache, "_encode", wraps=cache._encode) as encode:
        cache(["Rua Velha 12; cafe", "Nova cafe"])
    assert encode.call_args.args == (["Velha"],)
    with mock.patch.object(words, "MOST_WORDS", 50):
        for number in range(200):
            cache([f"cafe {number}"])
        assert len(cache.ids) <= 52


def test_a_tokenizer_that_may_read_across_a_space_gets_whole_texts():
    assert not words.reads_words_alone(json.loads(ByteLevelBPETokenizer().to_str()))
    spec = json.loads(Path(hf_hub_download(reference.BERT, "tokenizer.json")).read_bytes())
    assert words.reads_words_alone(spec)
    for change in (
        {"added_tokens": [{"content": "ice cream", "special": False}]},
        {"normalizer": {"type": "Replace", "pattern": {"String": "St "}, "content": "Saint"}},
        {"pre_tokenizer": None},
    ):
        assert not words.reads_words_alone(spec | change)
