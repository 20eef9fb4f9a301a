"""A checkpoint of the POISS model's size: 568M seeded random weights, 2.3 GB."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from h2ce.export.graph import write_row_graph
from h2ce.export.plan import PlanBuilder
from h2ce.models.encoder import EncoderShape
from h2ce.models.scorer import Scorer
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.sequences import Template
from tests import reference
from tests.places import invented_places
from tests.support import logits_of, served
from tests.tiny_models import save_tiny

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    folder = save_tiny(
        tmp_path_factory.mktemp("full-size"),
        vocab_size=250_002,
        hidden_size=1024,
        num_hidden_layers=24,
        num_attention_heads=16,
        intermediate_size=4096,
        max_position_embeddings=8194,
        type_vocab_size=1,
        initializer_range=0.03,
    )
    reference.tokenizer_of(reference.MULTILINGUAL).save_pretrained(folder)  # The same vocabulary.
    assert (folder / "model.safetensors").stat().st_size > 2**31
    yield folder
    shutil.rmtree(folder)


def peak_gigabytes(*command):
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command]).pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e9


def test_it_exports_in_12_gb_serves_and_matches_transformers(full_size, tmp_path):
    peak = peak_gigabytes("-m", "h2ce", "export", full_size, tmp_path, "--format", "poiss")
    places = [*invented_places(11), "bar " * 300]
    with served(tmp_path) as client:
        actual = logits_of(client.rerank("best cafe", places))
    texts = list(map(reference.poiss_text, places))
    expected = reference.logits(full_size, "Query: best cafe", texts, 256)

    error = max(abs(a - b) for a, b in zip(actual, expected, strict=True))
    spread = max(expected) - min(expected)
    print(f"\nexport peak {peak:.1f} GB; largest error {error:.1e} in logits {spread:.2f} apart")
    assert peak < 12
    assert error < 1e-3 < spread / 20


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
@pytest.mark.parametrize("width", [256, 512])
def test_two_such_stages_and_a_screen_build_and_fit_a_card_of_16_gb(tmp_path, monkeypatch, width):
    tensorrt_rtx = pytest.importorskip("tensorrt_rtx")
    from tests.fake_gpu import build_without_a_gpu, fused_attention_kernels

    build_without_a_gpu(monkeypatch)
    builder, gigabytes = PlanBuilder(tensorrt_rtx, tmp_path / "timings"), 0
    layout = Layout(tuple(Stage), Template((0,), (2, 2), (2,)), width, channels=3)
    for stage in Stage:
        sizes = (384, 12, 12, 1536) if stage is Stage.SCREEN else (1024, 24, 16, 4096)
        encoder, graph = EncoderShape(250_002, 512, *sizes, 1e-5), tmp_path / "model.onnx"
        scorer = Scorer(encoder, layout.channels, stage.sides).eval().in_precision("fp16")
        write_row_graph(scorer, layout.row_shape(stage), graph)
        builder.build(graph, tmp_path / "plan", layout.row_shape(stage))

        log = "\n".join(line for _, line in builder.log.lines)
        assert len(fused_attention_kernels(log)) == encoder.layers
        memory = re.findall(
            r"Total (?:Activation|Weights) Memory: (\d+)", "\n".join(builder.remarks)
        )
        print(f"\n{stage} at {width} tokens:", *builder.remarks, sep="\n")
        assert len(memory) == 2
        gigabytes += sum(map(int, memory)) / 1e9
    assert gigabytes < 12
