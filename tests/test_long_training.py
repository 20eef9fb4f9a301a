"""What a large run leans on. None of it may change what the model learns."""

import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from h2ce import ModelError
from h2ce.models.checkpoint import load_model
from h2ce.serve.address import Address
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint
from h2ce.train.run import train
from tests.support import PROGRAM

RECIPE = Recipe(epochs=0.5, pairwise_epochs=0.5, order_weight=1.0, validations=2)
OPTIONS = ["--format=h2ce", "--pairwise-epochs=0.5", "--order-weight=1", "--validations=2"]


def assert_same_weights(one, other, tolerance=0):
    for file in ("pointwise.safetensors", "pairwise.safetensors"):
        weights = (load_file(folder / file) for folder in (one, other))
        torch.testing.assert_close(*weights, atol=tolerance, rtol=0)


@pytest.fixture
def run(tiny_backbone, labelled_file, tmp_path):
    def run(name, recipe=RECIPE, validation=None, **resources):
        model = load_model(tiny_backbone, "h2ce")
        return train(
            model, labelled_file, tmp_path / name, recipe, validation, Resources(**resources)
        )

    return run


@pytest.fixture
def held_out(labelled_file, tmp_path):
    (path := tmp_path / "held-out").write_text("\n".join(labelled_file.read_text().split("\n")[:3]))
    return path


@pytest.mark.parametrize(("lora_rank", "stopped_in"), [(None, "pairwise"), (2, "pointwise")])
def test_a_resumed_run_equals_one_that_never_stopped(
    run, held_out, tmp_path, monkeypatch, lora_rank, stopped_in
):
    recipe, save, saved_steps = replace(RECIPE, lora_rank=lora_rank), ResumePoint.save, []

    def save_and_stop_once(point, state):
        save(point, state)
        saved_steps.append(state.record.steps)
        if point.path.stem.startswith(stopped_in) and state.record.steps == 3:
            raise KeyboardInterrupt

    whole = run("whole", recipe, held_out)
    monkeypatch.setattr(ResumePoint, "save", save_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        run("resumed", recipe, held_out, save_every_seconds=0)
    with pytest.raises(ModelError, match="another model, data or settings"):
        run("resumed", replace(recipe, seed=1), held_out)

    assert run("resumed", recipe, held_out, save_every_seconds=0) == whole
    assert saved_steps == [1, 2, 3, 4, 5] * 2
    assert not (tmp_path / "resumed.unfinished").exists()
    assert_same_weights(tmp_path / "resumed", tmp_path / "whole")


@pytest.mark.parametrize("change", [{"pairwise_epochs": 0}, {"anchor": 2}])
def test_stage_1_is_kept_when_an_option_of_stage_2_changes(run, tmp_path, monkeypatch, change):
    step, stages, changed = StageTraining._step, [], replace(RECIPE, **change)
    run("whole", changed)

    def stop_once_in_stage_2(training, *more):
        stages.append(training.stage)
        if len(stages) == 8:
            raise KeyboardInterrupt
        return step(training, *more)

    monkeypatch.setattr(StageTraining, "_step", stop_once_in_stage_2)
    with pytest.raises(KeyboardInterrupt):
        run("resumed", save_every_seconds=0)
    run("resumed", changed)
    assert stages.count("pointwise") == 5
    whole, resumed = (load_model(tmp_path / name).weights for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_killed_run_goes_on_from_its_last_save(run, tiny_backbone, labelled_file, tmp_path):
    arguments = [tiny_backbone, labelled_file, tmp_path / "killed", *OPTIONS, "--epochs=5"]
    with subprocess.Popen([*PROGRAM, "train", *arguments, "--save-every=0"]) as process:
        while not (tmp_path / "killed.unfinished/pointwise.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "killed").exists()
    for name in ("killed", "whole"):
        run(name, replace(RECIPE, epochs=5.0))
    assert_same_weights(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_gradient_checkpointing_keeps_fewer_activations(run, tmp_path, lora_rank):
    def kept_bytes(name, **resources):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.nbytes) or tensor, lambda tensor: tensor
        ):
            run(name, replace(RECIPE, lora_rank=lora_rank), **resources)
        return sum(sizes)

    assert kept_bytes("recomputed", gradient_checkpointing=True) < kept_bytes("kept") / 2
    assert_same_weights(tmp_path / "recomputed", tmp_path / "kept")


def test_small_passes_and_two_processes_give_the_same_model(
    run, tiny_backbone, labelled_file, held_out, tmp_path
):
    """Three requests a step divide unevenly, and the last step leaves one process idle."""
    recipe = replace(RECIPE, epochs=0.25, batch_size=3, dropout=0)
    summary = run("plain", recipe, held_out)
    run("accumulated", recipe, held_out, pass_tokens=1)
    port = Address.on_free_ports().grpc_port
    torchrun = f"-m torch.distributed.run --nproc-per-node=2 --master-port={port} -m h2ce train"
    options = [*OPTIONS, "--epochs=0.25", "--batch-size=3", "--dropout=0", "--validation", held_out]
    arguments = [*torchrun.split(), tiny_backbone, labelled_file, tmp_path / "shared", *options]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert all(done.stderr.count(line) == 1 for line in summary.lines())
    for name in ("accumulated", "shared"):
        assert_same_weights(tmp_path / name, tmp_path / "plain", tolerance=5e-4)
