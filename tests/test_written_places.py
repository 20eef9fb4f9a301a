"""Places as LangChain and LlamaIndex write them out, in a document's text."""

import pytest
import yaml

from h2ce.pipeline.formats.schema import load_format
from h2ce.serve.rest.documents import as_candidates
from tests.rendering import H2CE, HERE, as_llama_index, seen


def test_other_text_with_a_colon_stays_text():
    texts = ["Sushi: The Bar", "Name: Sol", "Sushi: The Bar\n\nOpen daily.", "Title: A\nand more"]
    assert as_candidates(texts, H2CE) == texts
    poiss, text = load_format("poiss"), "Name: Sol; Categories: bar; Address: Tal 3\nCity: Ulm"
    assert as_candidates([text], poiss) == [text]
    assert seen({"text": text, "boost": 1}, format=poiss) == seen(text, format=poiss)


def test_a_nodes_text_is_its_name_unless_its_metadata_has_one():
    metadata = {"rating": 4.9, "location": HERE, "file_name": "a.csv", "categories": ["a, b"]}
    node = as_candidates([as_llama_index(metadata, "Sol")], H2CE)
    assert seen(*node) == seen({"name": "Sol", "rating": 4.9, "categories": ["a, b"]} | HERE)


@pytest.mark.parametrize("odd", ["@context", "Price ($)", "# of seats"])
def test_a_written_place_may_start_with_any_key(odd):
    place = {"name": "Sol", "rating": 4.9}
    record = {odd: "x"} | place
    documents = [yaml.dump(record, sort_keys=False), as_llama_index(record, "Sol")]
    assert [seen(each) for each in as_candidates(documents, H2CE)] == [seen(place)] * 2
