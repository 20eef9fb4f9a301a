"""What only a real GPU can show. They need no network, and no other test's fixtures."""

import json
from pathlib import Path

import pytest
import torch

from h2ce import Client, Reranker, ServerError
from h2ce.api.target import Target
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from tests.sabotage import Sabotage
from tests.support import FP16, SAME, at_once, logits_of, serve_command, with_a_gpu

pytestmark = with_a_gpu
CHECKPOINT = Path(__file__).with_name("version_1") / "checkpoint"
REQUEST = json.loads(CHECKPOINT.with_name("request.json").read_text())


def test_fp32_stays_fp32_in_a_program_that_allows_tf32(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    export(load_model(CHECKPOINT), tmp_path, Target("torch", "fp32", "cuda"))
    actual, expected = (Reranker(each).rerank(**REQUEST) for each in (tmp_path, CHECKPOINT))
    assert logits_of(actual) == pytest.approx(logits_of(expected), abs=SAME / 10)
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_callers_get_their_own_scores_until_a_sticky_error_ends_the_server(tmp_path):
    export(load_model(CHECKPOINT), models := tmp_path / "models", Target("torch", "fp16", "cuda"))
    engines, cpu = Sabotage(tmp_path), Reranker(CHECKPOINT)
    requests = [REQUEST | {"query": letter * 4} for letter in "abcdefgh"] * 4
    with (
        serve_command(models, program=engines.program) as (serve, url),
        Client(url, retries=0) as client,
    ):
        rankings = at_once(lambda each: client.rerank(**each), requests)
        for request, own in zip(requests, rankings, strict=True):
            assert logits_of(own) == pytest.approx(logits_of(cpu.rerank(**request)), abs=FP16 / 5)
        assert "libcuda.so" not in Path(f"/proc/{serve.pid}/maps").read_text()

        engines.set(failures=1, sticky=1)
        with pytest.raises(ServerError):
            client.rerank(**REQUEST)
        log = serve.communicate(timeout=60)[1]
    assert serve.returncode == 1
    assert "device-side assert" in log
    assert "keeps failing" in log.splitlines()[-1]
