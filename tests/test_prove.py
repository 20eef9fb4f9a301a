"""The scripts that drive Docker, against a stand-in for it, and the embedded Triton."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest

from h2ce.api.target import Target
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from tests.support import PROJECT, h2ce


@pytest.fixture
def machine(tmp_path):
    """Runs a command where the programs of a GPU machine are stand-ins."""
    programs = {
        "docker": f'exec {sys.executable} -P {PROJECT}/tests/fake_docker.py {tmp_path} "$@"',
        "nvidia-smi": "echo Pretend H100",
        "perf_analyzer": 'echo perf_analyzer was given "$@"',
    }
    for name, line in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)

    def run(*command, **more):
        environment = os.environ | {"PATH": f"{tmp_path}:/usr/bin:/bin"} | more
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def prove(machine, folder, *arguments, **environment):
    script = PROJECT / "export/prove.py"
    done = machine(sys.executable, script, *arguments, "--work", folder / "work", **environment)
    report = (folder / "work/report.md").read_text()
    for noted in folder.glob("h2ce-*"):
        assert not psutil.pid_exists(int(noted.read_text().split()[0]))
    return done.returncode, re.findall(r"(?m)^## (.*): (?:passed|FAILED)", report), report


def test_a_sound_deployment_passes_every_step(machine, tiny_cascade, tmp_path):
    status, steps, report = prove(machine, tmp_path, tiny_cascade)
    assert (status, len(steps), steps[-1]) == (0, 8, "Stopping"), report
    assert "Pretend H100" in report
    assert "0 of 400 answers were off" in report
    assert re.search("perf_analyzer was given -m rerank .* --concurrency-range=", report)


def test_a_server_with_other_scores_fails(machine, tiny_checkpoint, tmp_path):
    other = load_model(tiny_checkpoint)
    other.weights["pointwise"]["head.logit.bias"] += 0.5
    export(other, tmp_path / "other", Target.chosen("torch"))
    plans = {"STAND_IN_PLANS": str(tmp_path / "other")}
    status, steps, report = prove(machine, tmp_path, tiny_checkpoint, **plans)
    assert (status, steps[-1]) == (1, "Parity with the CPU")
    assert "16 of 16 answers were off by over 0.1, and the most was 0.5" in report
    assert "Stopped." in report


def test_a_machine_without_a_gpu_is_told_so_first(machine, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    status, steps, report = prove(machine, tmp_path)
    assert (status, steps) == (1, ["Machine"])
    assert "No devices were found" in report


def test_the_tensorrt_script_mounts_its_files_and_gives_build_its_options(
    machine, tiny_fp16, tmp_path
):
    (requests := tmp_path / "my requests.jsonl").touch()
    script, options = (
        PROJECT / "export/to_tensorrt.sh",
        ["--calibration", requests, "--cuda-graphs"],
    )
    assert machine(script, tiny_fp16, tmp_path / "my models/plans", *options).returncode == 0
    call = json.loads((tmp_path / "calls").read_text().splitlines()[-1])
    inside = "/requests/my requests.jsonl"
    mounts = {f"{tiny_fp16}:/graphs:ro", f"{tmp_path}/my models:/out", f"{requests}:{inside}:ro"}
    assert mounts <= set(call)
    assert call[-3:] == ["--calibration", inside, "--cuda-graphs"]
    refused = h2ce(
        *(requests if each == inside else each for each in call[call.index("h2ce") + 1 :])
    )
    assert refused.stderr.startswith("h2ce: /graphs is not an exported repository")
    assert machine(script, tiny_fp16, tmp_path, "--other").returncode == 2
    assert machine(script, tmp_path / "absent", tmp_path).returncode == 2
