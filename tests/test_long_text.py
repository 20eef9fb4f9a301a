"""Text that will be cut is read only in part, and gives the ids that reading all of it gives."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer, processors

from h2ce.pipeline import excerpts
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.pipeline.vocabulary import Vocabulary
from tests import reference

BITS = [
    *["cafe ", "Bäckerei ", "restaurant", "internationally ", "1234", "it's ", "</s>", "[SEP]"],
    *["!", ")", ".", ";", " ", "\n", "\u200b", "\x00", "\u0301", "\ufdfa", "寿司", "🇵🇹", "x"],
]
RUNS = st.tuples(st.sampled_from(BITS), st.sampled_from([1, 1, 3, 40, 333, 900]))
TEXTS = st.lists(RUNS, max_size=6).map(lambda runs: "".join(bit * n for bit, n in runs))
PLACES = st.fixed_dictionaries(
    {"name": TEXTS, "categories": TEXTS, "text": TEXTS, "rating": st.just(4)}
)


@pytest.fixture(scope="module", params=["Unigram", "WordPiece", "byte-level BPE"])
def vocabulary(request, tmp_path_factory):
    if name := {"Unigram": reference.MULTILINGUAL, "WordPiece": reference.BERT}.get(request.param):
        return Vocabulary(Path(hf_hub_download(name, "tokenizer.json")))
    tokenizer = ByteLevelBPETokenizer()
    buckets = [each for field in load_format("h2ce").fields[-3:] for each in field.buckets]
    corpus = [a * 5 + b * 3 for a in BITS for b in BITS] + [each.words for each in buckets] * 9
    tokenizer.train_from_iterator(corpus, 900, special_tokens=["<s>", "</s>"], show_progress=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.save(str(path := tmp_path_factory.mktemp("bpe") / "tokenizer.json"))
    return Vocabulary(path)


def arrays(tokens):
    cuts = tokens.truncated, tokens.pair_truncated
    return [*tokens.sequences, tokens.pair_query, *tokens.pair_sides, *cuts]


@settings(max_examples=100)
@given(TEXTS, st.lists(PLACES, max_size=2), st.sampled_from(["h2ce", "text"]), st.integers(96, 97))
def test_the_ids_are_those_of_the_whole_text(vocabulary, query, places, format, max_tokens):
    tokenize = RequestTokenizer(
        load_format(format), vocabulary, max_tokens + 64 * (format == "h2ce")
    )
    request = EncodedRequest.from_arguments(query, places)
    actual = tokenize(request)
    with mock.patch.object(excerpts, "_CHARACTERS_FOR_A_TOKEN", np.inf):
        expected = tokenize(request)
    for one, other in zip(arrays(actual), arrays(expected), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("bit", ["Rua Nova 12, ", "\ufdfa", "! "])
def test_the_cost_is_that_of_the_tokens_that_are_kept(vocabulary, bit, request):
    if bit == "\ufdfa" and "Unigram" not in request.node.name:
        bit += " "  # Only XLM-R's normaliser makes words of it.
    tokenize, text = RequestTokenizer(load_format("h2ce"), vocabulary, 256), bit * 10_000
    with (
        mock.patch.object(vocabulary, "encode", wraps=vocabulary.encode) as encode,
        mock.patch.object(vocabulary, "locate", wraps=vocabulary.locate) as locate,
    ):
        tokens = tokenize(EncodedRequest.from_arguments(text, [{"name": text, "rating": 4}]))
    read = [each for call in encode.call_args_list + locate.call_args_list for each in call.args[0]]
    assert tokens.sequences.lengths.tolist() == [256]
    assert sum(map(len, read)) < 2 * 9 * 256
