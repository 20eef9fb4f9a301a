"""Every branch of the GPU check that a CPU can run."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import FP16, PROJECT


@pytest.fixture
def check(tmp_path):
    def run(*options, at_start=""):
        (tmp_path / "sitecustomize.py").write_text(f"import os, sys, time\n{at_start}")
        script, output = PROJECT / "benchmarks/gpu_check.py", tmp_path / "report.json"
        done = subprocess.run(
            [sys.executable, script, output, "--tiny", "--device=cpu", *options],
            env=os.environ | {"PYTHONPATH": str(tmp_path), "HF_HOME": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        return done, json.loads(output.read_text())

    return run


@pytest.mark.slow
def test_it_runs_without_our_other_dependencies_and_says_what_it_skipped(check):
    absent = ["msgspec", "pydantic", "tritonclient", "typer", "rich"]
    done, report = check(at_start=f"sys.modules.update(dict.fromkeys({absent}))")
    assert done.returncode == 0
    assert "served skipped: not installed: msgspec" in done.stdout
    assert report["tensorrt-fp8"]["skipped"] == "not installed: tensorrt"
    assert 0 < report["onnxruntime-fp16"]["largest_logit_error"] < FP16
    for step in ("torch-fp16", "torch-fp8", "onnxruntime-fp16", "transformers"):
        exact = report[step]["100 places, exact"]
        assert 12_000 < sum(exact["tokens"].values()) < 14_000
        assert exact["requests"] < 200
        assert "p99_ms" not in exact
    tokens = report["torch-fp16"]["100 places, cascade"]["tokens"]
    assert tokens["pointwise"] == pytest.approx(0.32 * tokens["screen"], rel=0.2)
    assert report["torch-profile"]["100 places, cascade"]


@pytest.mark.slow
def test_with_a_tokenizer_it_times_text_and_the_server(check, tiny_backbone):
    assert "no tokenizer" in check("--steps", "from-text")[1]["from-text"]["skipped"]
    tokenizer = f"--tokenizer={tiny_backbone / 'tokenizer.json'}"
    done, report = check(tokenizer, "--steps", "from-text", "served")
    assert (done.returncode, list(report)) == (0, ["card", "from-text", "served"])
    for case in ("100 places, exact", "1000 places, cascade"):
        assert report["served"][case]["tokens"] == report["from-text"][case]["tokens"]
    at_once = report["served"]["1000 places, cascade, 8 callers"]
    assert at_once["largest_logit_error"] < FP16
    assert at_once["mean_ms"]["tokenize"] > 0


@pytest.mark.parametrize(
    ("fault", "status", "outcome"),
    [("1 / 0", 1, "failed"), ("os._exit(9)", 9, "unfinished"), ("time.sleep(999)", 0, "skipped")],
)
def test_a_profiler_that_fails_dies_or_hangs_loses_nothing(check, fault, status, outcome):
    at_start = f"import torch; torch.profiler.profile = lambda **_: {fault}"
    limit = ["--minutes=0.15"] * (outcome == "skipped")
    done, report = check(*limit, "--steps", "torch-profile", at_start=at_start)
    assert done.returncode == status
    assert outcome in report["torch-profile"]
    assert report["card"]["fp16_best_tflops"] >= report["card"]["fp16_sustained_tflops"]
