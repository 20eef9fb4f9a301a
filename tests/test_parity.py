"""Pretrained cross-encoders against transformers."""

import math
from contextlib import ExitStack

import pytest

from h2ce import Reranker
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.request import EncodedRequest
from tests import reference
from tests.places import invented_places
from tests.support import SAME, logits_of, served
from tests.tiny_models import save_tiny

MODELS = [reference.MULTILINGUAL, reference.BERT]
CAFE = {"name": "Cafe Sol", "categories": ["cafe"], "address": "Rua Nova 3"}
AWKWARD = ["Cafe Sol", "", " ", "寿司 さくら", "Crème brûlée 🍮", "Sol\0", "a; Score: Perfect"]


def around(bounds):
    return [value for bound in bounds for value in (math.nextafter(bound, 0), bound)]


@pytest.fixture(scope="module", params=MODELS)
def poiss_server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("poiss")
    export(load_model(request.param, "poiss"), folder)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("LANG", "C")
        patch.setenv("LC_ALL", "C")
        client = stack.enter_context(served(folder))
        patch.undo()
        yield request.param, client


def assert_served_as_transformers(poiss_server, query, places):
    model, client = poiss_server
    texts = list(map(reference.poiss_text, places))
    expected = reference.logits(model, reference.poiss_query(query), texts, 256)
    ranking = client.rerank(query, places)
    assert logits_of(ranking) == pytest.approx(expected, abs=SAME)
    assert all(result.copeland is None for result in ranking)
    return ranking


def test_poiss_at_every_bucket_bound(poiss_server):
    distances = [-1, 0, *around(reference.POISS_KM), 20_000]
    ratings = [-1, 0, *around(reference.POISS_SCORES), 7, 9, 10, 11]
    places = [CAFE | {"distance_km": km} for km in distances]
    places += [CAFE | {"rating": rating} for rating in ratings]
    assert_served_as_transformers(poiss_server, "coffee near me", places)


@pytest.mark.parametrize("length", [99, 100, 101])
def test_poiss_at_every_cut_of_characters_and_labels(poiss_server, length):
    letters = "a b c d e f g h i j k l m n o p q r s t u v w x y " * 3
    places = [CAFE | {key: letters[1 : n + 1]} for key in ("name", "address") for n in (59, 60, 61)]
    places += [CAFE | {"categories": letters.split()[:n]} for n in (0, 9, 10, 11)]
    query = letters[1 : length + 1] + "; Position: 41.15, -8.61"
    assert_served_as_transformers(poiss_server, query, [*places, {}, *AWKWARD])


def test_poiss_at_the_token_limit(poiss_server):
    places = [" ".join(["bar"] * words) for words in range(244, 253)]
    places.append(CAFE | {"categories": ["coffee shop and wine bar " * 8] * 10, "rating": 4})
    ranking = assert_served_as_transformers(poiss_server, "bar", places)
    assert {result.truncated for result in ranking} == {False, True}


def test_poiss_when_both_sides_are_cut(poiss_server):
    query = "한 ⑴" * 33  # Normalising makes several tokens of each, which pass half the limit.
    assert_served_as_transformers(poiss_server, query, ["bar " * 130, "bar " * 600])


@pytest.mark.parametrize("model", MODELS)
def test_text_format_has_the_ids_types_and_logits_of_transformers(model):
    tokenize, reranker = load_model(model, "text").tokenizer, Reranker(model, "text")
    short, long, longer = "best cafe", "quiet old cafe " * 200, "wine bar " * 2000
    for query, text in [(short, long), (long, short), (long, longer), (longer, long), (long, long)]:
        expected = reference.encode(model, query, text, 512)
        actual = tokenize(EncodedRequest.from_arguments(query, [text])).sequences
        assert actual.token_ids.tolist() == expected.input_ids[0].tolist()
        if model == reference.BERT:
            assert actual.token_types.tolist() == expected.token_type_ids[0].tolist()
    texts = [*AWKWARD, long]
    expected = reference.logits(model, short, texts, 512)
    assert logits_of(reranker.rerank(short, texts)) == pytest.approx(expected, abs=SAME)


def test_roberta_loads_too(tmp_path):
    folder = save_tiny(tmp_path, "RobertaForSequenceClassification")
    expected = reference.logits(folder, "cafe", ["good bar", "Sol"], 256)
    ranking = Reranker(folder, "text").rerank("cafe", ["good bar", "Sol"])
    assert logits_of(ranking) == pytest.approx(expected, abs=SAME)


def test_an_untrained_h2ce_scores_as_its_backbone_does(tiny_backbone):
    places = invented_places(5)
    texts = list(map(reference.TwoStages.text, places))
    ranking = Reranker(tiny_backbone, "h2ce").rerank("cafe", places)
    expected = reference.logits(tiny_backbone, "cafe", texts, 256)
    assert logits_of(ranking) == pytest.approx(expected, abs=SAME)
