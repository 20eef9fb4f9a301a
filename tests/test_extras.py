"""A command that lacks a module names, the first time, all that it needs."""

import pytest

from h2ce.cli.extras import advice


@pytest.mark.parametrize(
    ("module", "command", "extras"),
    [
        ("tokenizers", "rerank request.json", "export"),
        ("tokenizers", "rerank request.json --repository=models", "runtime"),
        ("pyarrow", "rerank --places places.parquet --url host:1", "parquet"),
        ("ir_measures", "evaluate labelled.jsonl", "evaluate,export"),
        ("ir_measures", "evaluate labelled.jsonl --url host:1", "evaluate"),
        ("tokenizers", "train starter labelled.jsonl out", "train"),
        ("psutil", "serve models", "serve"),
    ],
)
def test_the_advice_covers_the_whole_command(module, command, extras):
    assert advice(module, command.split()).endswith(f"pip install '.[{extras}]'")


def test_a_module_of_no_extra_gets_no_advice():
    assert advice("rich", ["inspect", "places.csv"]) is None
