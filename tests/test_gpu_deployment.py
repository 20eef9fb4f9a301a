"""All of the GPU deployment that can be checked without a GPU."""

import os
import shutil
import subprocess
import sys
import time
from importlib.metadata import requires
from pathlib import Path

import httpx
import kubernetes_validate
import onnx
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tritonclient.grpc.model_config_pb2 import DataType, ModelInstanceGroup

from h2ce import Client, ModelError, Reranker, ServerError
from h2ce.api.target import Target
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.layout import TWO_STAGES
from h2ce.serve.address import Address
from h2ce.serve.rest.connections import MAX_AGE_SECONDS
from h2ce.serve.runtime import prepare_runtime
from tests.places import invented_places
from tests.support import (
    FP16,
    PROJECT,
    assert_same_ranking,
    logits_of,
    read_config,
    serve_command,
    served,
    without_a_gpu,
)
from tests.tiny_models import save_tiny

COMMITTED = PROJECT / "model_repository"
KUBERNETES_FILES = sorted(PROJECT.glob("export/kubernetes*.yaml"))
MANIFESTS = [each for path in KUBERNETES_FILES for each in yaml.safe_load_all(path.read_text())]


def test_the_committed_repository_is_what_the_script_writes(tmp_path):
    script = PROJECT / "export/write_model_repository.py"
    subprocess.run([sys.executable, script, tmp_path], check=True)
    committed, written = (
        {path.relative_to(folder): path.read_text() for path in folder.rglob("*") if path.is_file()}
        for folder in (COMMITTED, tmp_path)
    )
    assert committed == written


@pytest.mark.parametrize("stage", TWO_STAGES)
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_a_native_config_matches_the_graph_and_the_python_step(tiny_fp16, backend, stage):
    folder = (COMMITTED if backend == "tensorrt" else tiny_fp16) / stage
    config = read_config(folder / "config.pbtxt")
    graph = onnx.load(tiny_fp16 / stage / "1/model.onnx", load_external_data=False).graph
    type_names = {onnx.TensorProto.INT32: "TYPE_INT32", onnx.TensorProto.FLOAT: "TYPE_FP32"}

    for stated, actual in ((config.input, graph.input), (config.output, graph.output)):
        assert [(t.name, DataType.Name(t.data_type), ["rows", *t.dims]) for t in stated] == [
            (
                value.name,
                type_names[value.type.tensor_type.elem_type],
                [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim],
            )
            for value in actual
        ]
    assert (config.backend, config.max_batch_size) == (backend, 256)
    [group] = config.instance_group
    assert (group.kind, group.gpus) == (ModelInstanceGroup.KIND_GPU, [])
    queue = config.dynamic_batching.default_queue_policy
    assert (queue.timeout_action, queue.default_timeout_microseconds) == (queue.REJECT, 30_000_000)

    dims = {tensor.name: tensor.dims for tensor in config.input}
    assert len(config.model_warmup) == 2
    assert all({n: t.dims for n, t in each.inputs.items()} == dims for each in config.model_warmup)
    assert not config.optimization.HasField("cuda")
    providers = config.optimization.execution_accelerators.gpu_execution_accelerator
    without_tf32 = [("cuda", {"use_tf32": "0"})] * (backend == "onnxruntime")
    assert [(each.name, dict(each.parameters)) for each in providers] == without_tf32

    hosted = read_config(folder / "configs/python-cuda.pbtxt")
    for field in ("input", "output", "max_batch_size", "instance_group"):
        assert getattr(hosted, field) == getattr(config, field)


@without_a_gpu
def test_asking_for_a_gpu_that_is_not_there_is_an_error(
    tiny_fp16, tiny_checkpoint, tiny_repository
):
    with pytest.raises(ModelError, match="cuda:0 was asked for"):
        Reranker(tiny_fp16)
    with pytest.raises(ModelError, match="cuda:0 was asked for"):
        Reranker(tiny_checkpoint, device="cuda")
    with pytest.raises(ModelError, match="exported for a CPU"):
        Reranker(tiny_repository, device="cuda")
    with pytest.raises(ServerError, match="for a GPU, and there is none"), served(tiny_fp16):
        pass


@without_a_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_may_not_move_to_the_cpu_in_silence(tiny_fp16, monkeypatch):
    """Its GPU build lists CUDA as available whether or not there is a GPU."""
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: listed)
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    with pytest.raises(ModelError, match="finds no GPU"):
        Reranker(tiny_fp16)


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [
        ((None, None, None), "openvino, fp32, cpu"),
        ((None, "int8", None), "openvino, int8, cpu"),
        ((None, "fp16", None), "onnxruntime, fp16, cuda"),
        (("onnxruntime", None, None), "onnxruntime, fp32, cpu"),
        (("tensorrt", None, None), "tensorrt, fp16, cuda"),
        (("torch", None, "cuda"), "torch, fp16, cuda"),
    ],
)
def test_precision_and_device_follow_from_each_other(asked, chosen):
    assert str(Target.chosen(*asked)) == chosen


def test_a_torch_repository_serves(tiny_checkpoint, tiny_reranker, tmp_path):
    model, places = load_model(tiny_checkpoint), invented_places(12)
    expected = tiny_reranker.rerank("bar", places)
    export(model, tmp_path / "cpu", Target.chosen("torch"))
    with served(tmp_path / "cpu") as client:
        assert_same_ranking(client.rerank("bar", places), expected)

    export(model, tmp_path / "gpu", Target("torch", "fp16", "cuda"))
    rounded = Reranker(tmp_path / "gpu", device="cpu").rerank("bar", places)
    assert logits_of(rounded) == pytest.approx(logits_of(expected), abs=FP16)


def test_a_stage_that_is_served_wrongly_stops_the_server(tiny_fp16, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_fp16, tmp_path / "models")
    weights = folder / "pairwise/1/model.onnx.data"
    weights.write_bytes(bytes(weights.stat().st_size))
    with (
        pytest.raises(ModelError, match=r"model\.onnx\.data is damaged"),
        served(folder, device="cpu"),
    ):
        pass
    monkeypatch.setattr("h2ce.repository.Repository.verify", lambda _: None)
    with (
        pytest.raises(ServerError, match="served pairwise stage is off"),
        served(folder, device="cpu"),
    ):
        pass


def test_rows_too_wide_for_a_gpu_graph_are_refused(tmp_path):
    folder = save_tiny(tmp_path / "model", max_position_embeddings=8194)
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(ModelError, match="512 tokens at most and not 8,192"):
        export(load_model(folder, "text"), tmp_path / "out", Target("onnxruntime", "fp16", "cuda"))


def test_the_onnx_script_exports_for_a_gpu(tiny_backbone, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [PROJECT / "export/to_onnx.sh", tiny_backbone, tmp_path, "--format", "poiss"]
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
    assert read_config(tmp_path / "pointwise/config.pbtxt").backend == "onnxruntime"
    assert read_config(tmp_path / "pairwise/config.pbtxt").backend == "python"
    with served(tmp_path, device="cpu") as client:
        assert len(client.rerank("bar", ["Sol", "Vela"])) == 2


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_the_kubernetes_manifests_fit_their_schemas(manifest):
    assert kubernetes_validate.validate(manifest, "1.33", strict=True)


def manifest_of(kind):
    return next(each for each in MANIFESTS if each["kind"] == kind)


def test_the_build_evicts_no_one_and_no_pod_of_ours_can_hold_its_gpu():
    job, pod = (manifest_of(kind)["spec"]["template"]["spec"] for kind in ("Job", "Deployment"))
    priority = manifest_of("PriorityClass")
    assert job["priorityClassName"] == priority["metadata"]["name"]
    assert (priority["value"] > 0, priority["preemptionPolicy"]) == (True, "Never")
    assert not pod.keys() & {"priorityClassName", "initContainers"}
    assert "kind: Deployment" not in (PROJECT / "export/kubernetes-build.yaml").read_text()
    assert job["containers"][0]["args"][2] == pod["containers"][0]["args"][1]


def test_a_pod_passes_its_probes_wants_its_key_and_drains_within_its_grace(
    tiny_repository, monkeypatch
):
    pod = manifest_of("Deployment")["spec"]["template"]["spec"]
    [server], port = pod["containers"], Address.on_free_ports().http_port
    monkeypatch.setenv(server["env"][0]["name"], "secret")
    here = [each.replace("8080", str(port)) for each in server["args"][2:] if "--host" not in each]
    with serve_command(tiny_repository, here), httpx.Client(trust_env=False) as client:
        client.base_url = f"http://127.0.0.1:{port}"
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server[probe]["httpGet"]["port"] == "rest"
            assert client.get(server[probe]["httpGet"]["path"]).status_code == 200
        body = {"query": "bar", "texts": ["Sol"]}
        assert client.post("/rerank", json=body).status_code == 401
        key = {"authorization": "Bearer secret"}
        assert client.post("/rerank", json=body, headers=key).status_code == 200
    assert {"name": "rest", "containerPort": 8080} in server["ports"]
    [drain] = (int(each.split("=")[1]) for each in here if each.startswith("--drain"))
    pause = int(server["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pause > 2 * MAX_AGE_SECONDS
    assert pause + drain + 20 <= pod["terminationGracePeriodSeconds"]


def test_all_that_the_image_installs_is_pinned():
    lines = (PROJECT / "constraints.txt").read_text().splitlines()
    pinned = {canonicalize_name(line.split("==")[0]) for line in lines}
    wanted, seen = [Requirement("h2ce[tensorrt,rest]")], set()
    while wanted:
        if str(package := wanted.pop()) in seen or package.name == "tensorrt":
            continue
        seen.add(str(package))
        assert package.name == "h2ce" or canonicalize_name(package.name) in pinned
        for need in map(Requirement, requires(package.name) or ()):
            extras = ({"extra": extra} for extra in ("", *package.extras))
            wanted += [need] * (not need.marker or any(map(need.marker.evaluate, extras)))
    assert len(seen) > 20
    assert "hatchling" in pinned
    assert "!constraints.txt" in (PROJECT / ".dockerignore").read_text()


def test_a_full_triton_is_used_and_ageing_connections_lose_no_request(tiny_repository, tmp_path):
    """The embedded Triton, behind a script, stands in for the one in NVIDIA's image."""
    (command, backends), environment = prepare_runtime(tmp_path, None)
    (script := tmp_path / "tritonserver").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n'
        f'LD_LIBRARY_PATH={environment["LD_LIBRARY_PATH"]} exec {command} {backends} "$@"\n'
    )
    script.chmod(0o755)
    options = ["--triton", script, "--", "--grpc-max-connection-age=200"]
    with serve_command(tiny_repository, options) as (_, url), Client(url, retries=0) as client:
        until = time.monotonic() + 2
        while time.monotonic() < until:
            assert len(client.rerank("bar", invented_places(20))) == 20
    assert "--grpc-max-connection-age=200" in (tmp_path / "arguments").read_text()
