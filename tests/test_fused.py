"""The fused engine: on the GPU if there is one, and otherwise in the kernels' own interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from h2ce import ModelError
from h2ce.engines.torch import TorchEngine, check_gpu
from h2ce.export.calibration import quantized
from h2ce.models.encoder import EncoderShape
from h2ce.models.scorer import Scorer
from h2ce.pipeline.pack import RowShape
from h2ce.pipeline.sequences import Sequences
from tests.support import FP16, at_once, with_a_gpu

pytest.importorskip("triton")
from h2ce.engines.fused import kernels
from h2ce.engines.fused.engine import FusedEngine
from tests import kernel_rig

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CLOSE = FP16 / 5
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:triton")


@pytest.fixture(scope="module", autouse=True)
def interpreted_tanh():
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE.type == "cpu":
            patch.setattr(kernels, "_tanh", kernel_rig.tanh)
        yield


def random_scorer(width=48, heads=2, feed_forward=144, layers=2, **family):
    """No size is a power of two or a whole tile, and every logit depends on what is attended to."""
    torch.manual_seed(0)
    scorer = Scorer(
        EncoderShape(100, 1024, width, layers, heads, feed_forward, 1e-5, **family), 3, 2
    ).eval()
    for name, weight in scorer.state_dict().items():
        if name.endswith(("query.weight", "key.weight", "value.weight", "logit.weight")):
            weight.mul_(3)
        elif "norm" in name:
            weight.add_(torch.randn_like(weight) / 4)
    return scorer


def fused(scorer, longest=256):
    return FusedEngine(scorer.in_precision("fp16"), RowShape(longest, 8, 2, 3), DEVICE, 512)


def random_pairs(lengths, seed=0):
    random = np.random.default_rng(seed)
    ids, types = (random.integers(top, size=sum(lengths), dtype=np.int32) for top in (99, 3))
    numbers = random.normal(size=(len(lengths), 2, 3, 2)).astype(np.float32)
    return Sequences(ids, types, np.array(lengths, np.int32), numbers)


@pytest.fixture(scope="module")
def engines():
    return fused(random_scorer()), TorchEngine(random_scorer())


@settings(max_examples=40 if DEVICE.type == "cuda" else 5)
@given(
    st.lists(st.integers(1, 6) | st.integers(1, 256), max_size=40 if DEVICE.type == "cuda" else 4)
)
def test_it_equals_the_plain_model_however_a_batch_falls(engines, lengths):
    ours, plain = engines
    np.testing.assert_allclose(ours(pairs := random_pairs(lengths)), plain(pairs), atol=CLOSE)


def test_a_batch_is_cut_when_its_tokens_or_its_slots_run_out(engines):
    ours, plain = engines
    pairs = random_pairs([256, 255, 2, *[1] * 18])
    assert np.ptp(plain(pairs)) > 20 * CLOSE
    np.testing.assert_allclose(ours(pairs), plain(pairs), atol=CLOSE)


def modern_bert(pooling):
    """A local layer comes first and last, and neither reach is a whole tile."""
    rotary = (50.0, 37), (900.0, None), (50.0, 5)
    return random_scorer(
        layers=3, family="modernbert", is_gated=True, rotary=rotary, pooling=pooling
    )


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_modernbert_equals_its_plain_model_past_its_windows(pooling):
    scorer, pairs = modern_bert(pooling), random_pairs([3, 140, 1, 41])
    expected = TorchEngine(scorer)(pairs)
    assert np.ptp(expected) > 20 * CLOSE
    np.testing.assert_allclose(fused(scorer)(pairs), expected, atol=CLOSE)


def test_a_long_sequence_is_shared_among_programs():
    scorer, pairs = random_scorer(32, 1), random_pairs([3, 530])
    np.testing.assert_allclose(fused(scorer, 640)(pairs), TorchEngine(scorer)(pairs), atol=CLOSE)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_sequence_that_overflows_spoils_no_other():
    scorer, pairs = random_scorer(), random_pairs([20, 9, 30])
    expected = TorchEngine(scorer)(pairs)
    scorer.state_dict()["encoder.tokens.weight"][99], pairs.token_ids[22] = torch.inf, 99
    expected[1] = np.nan
    np.testing.assert_allclose(fused(scorer)(pairs), expected, atol=CLOSE)


@with_a_gpu
def test_callers_with_batches_of_one_shape_each_get_their_own_logits(engines):
    ours, plain = engines
    batches = [random_pairs([40, 50, 60], seed) for seed in range(8)]
    for batch, own in zip(batches, at_once(lambda b: [ours(b) for _ in range(200)], batches)):  # noqa: B905
        np.testing.assert_allclose(own, [plain(batch)] * 200, atol=CLOSE)


def test_an_id_that_would_break_the_gpu_is_refused(engines):
    pairs = random_pairs([5])
    pairs.token_ids[3] = 10**6
    for wrong in (pairs, random_pairs([257])):
        with pytest.raises(ValueError, match="out of range"):
            engines[0](wrong)


def test_the_gelu_is_the_true_one_to_the_last_digit_of_fp16():
    values = torch.linspace(-9, 9, 128 * 128, device=DEVICE).view(128, 128).half()
    same = torch.eye(128, device=DEVICE).half(), values.new_zeros(128)
    exact = torch.nn.functional.gelu(values.double())
    rough = kernels.gelu_of_product(values, *same, None, None).double()
    torch.testing.assert_close(rough, exact, atol=6e-5, rtol=2**-11)


@pytest.mark.parametrize("model", [random_scorer, lambda: modern_bert("mean")])
def test_fp8_is_as_near_the_model_as_its_simulation_is(tmp_path, model):
    scorer, pairs = model(), random_pairs([9] * 12)
    quantized(scorer, random_pairs([60] * 20, 1), kernels.FP8).save(tmp_path / "fp8")
    rough, exact = Scorer.load(tmp_path / "fp8"), TorchEngine(scorer)(pairs)
    real, simulated = (np.std(each(pairs) - exact) for each in (fused(rough), TorchEngine(rough)))
    slack = 3 if DEVICE.type == "cuda" else 5  # The interpreter's FP8 is rougher than a GPU's.
    assert simulated / 4 < real < slack * simulated < np.std(exact)


def test_sizes_that_the_kernels_cannot_take_are_refused():
    with pytest.raises(ModelError, match="multiples of 16"):
        fused(random_scorer(feed_forward=100))


def test_an_old_gpu_or_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Pretend A100")
    with pytest.raises(ModelError, match=r"fp8 needs an Ada GPU .* Pretend A100"):
        check_gpu(DEVICE, "fp8")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(ModelError, match="apt install gcc"):
        check_gpu(DEVICE, "fp16")


@pytest.mark.parametrize(
    ("capability", "kilobytes"), [(86, 99), (89, 99), (90, 227), (100, 227), (120, 99)]
)
def test_the_kernels_compile_for_each_generation_within_its_shared_memory(capability, kilobytes):
    command = [sys.executable, "-m", kernel_rig.__name__, str(capability)]
    most = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    assert 0 < int(most) <= 1024 * kilobytes
