"""What earlier releases wrote, as each `write.py` says, and configs that users have tuned."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import tritonclient.grpc as triton
from msgspec import structs

from h2ce import Client, ModelError, Reranker
from h2ce.api.target import Target
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.formats.schema import load_format
from h2ce.repository import Repository
from h2ce.serve import tuning
from h2ce.serve.address import Address
from h2ce.serve.lineup import Served, lineup, lineup_in_triton
from h2ce.serve.runtime import prepare_runtime
from h2ce.serve.supervisor import running_server
from tests.support import PROJECT, SAME, contents, h2ce, read_config

STORED = Path(__file__).with_name("version_1")
REQUEST = json.loads((STORED / "request.json").read_text())
RELEASE = "bcc4ad6"


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(STORED / "repository", tmp_path / "models")


def assert_ranks_as_released(reranker):
    ranking, expected = reranker.rerank(**REQUEST), (STORED / "ranking.json").read_text()
    for result, released in zip(ranking, json.loads(expected), strict=True):
        stage = 1 if released["copeland"] is None else 2
        assert asdict(result) == pytest.approx(released | {"stage": stage}, abs=SAME)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@contextmanager
def stock_triton(repository, scratch):
    command, environment = prepare_runtime(scratch, None)
    address = Address.on_free_ports()
    command += [f"--model-repository={repository}", *address.triton_options()]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Started Metrics" in line for line in process.stderr)
            yield address
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["checkpoint", "repository"])
def test_it_ranks_the_same_in_process(name):
    assert_ranks_as_released(reranker := Reranker(STORED / name))
    assert reranker.model_info().format == load_format(STORED / "format.toml")


@pytest.mark.parametrize("name", ["checkpoint", "repository"])
def test_a_cascade_of_version_2_keeps_its_margin_and_its_first_results(name):
    folder = STORED.with_name("version_2_cascade")
    request, released = (
        json.loads((folder / n).read_text()) for n in ("request.json", "ranking.json")
    )
    ranking = Reranker(folder / name).rerank(**request)
    for result, expected in zip(ranking[:5], released, strict=False):
        assert asdict(result) == pytest.approx(expected, abs=SAME)
    survivors = {each["index"] for each in released if each["stage"]}
    assert {result.index for result in ranking if result.stage} == survivors
    assert 20 < len(survivors) < len(released)


def test_a_repository_is_served_untouched_and_as_it_was_tuned(repository, capfd, monkeypatch):
    edit(repository / "pointwise/config.pbtxt", "count: 1", "count: 2")
    edit(repository / "pairwise/config.pbtxt", "dynamic_batching {\n}", "")
    edit(repository / "pairwise/config.pbtxt", "max_batch_size: 1560", "max_batch_size: 2")
    edit(repository / "pairs/config.pbtxt", "count: 1", "count: 3")
    edit(repository / "rerank/config.pbtxt", "platform", "response_cache { enable: true } platform")
    edit(repository / "copeland/1/model.py", "pass", "answer = None")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(tuning, "_CPU_LIMIT", repository / "no limit")
    before, address = contents(repository), Address.on_free_ports()
    for path in [repository, *repository.rglob("*")]:
        path.chmod(0o555)

    with (
        running_server(repository, address),
        Client(address.grpc_url) as client,
        triton.InferenceServerClient(address.grpc_url) as bare,
    ):
        assert_ranks_as_released(client)
        counts = {"rerank": 1, "tokenize": 2, "pointwise": 2, "pairs": 3, "pairwise": 1}
        configs = {name: bare.get_model_config(name).config for name in counts}
    assert {name: each.instance_group[0].count for name, each in configs.items()} == counts
    assert [configs[n].HasField("dynamic_batching") for n in ("pointwise", "pairwise")] == [1, 0]
    assert contents(repository) == before
    assert sorted(capfd.readouterr().err.splitlines()) == [
        f"{repository}/copeland/1/model.py: h2ce writes this file itself, and drops the edit",
        f"{repository}/pairwise/config.pbtxt: h2ce sets max_batch_size itself, and drops the edit",
        f"{repository}/rerank/config.pbtxt: h2ce sets response_cache itself, and drops the edit",
    ]


@pytest.mark.parametrize(
    ("cores", "limit", "count"),
    [(2, "max 100000", 1), (12, "max 100000", 3), (96, "max 100000", 4), (96, "50000 100000", 1)],
)
def test_the_steps_scale_with_the_cores_that_may_be_used(
    tmp_path, monkeypatch, cores, limit, count
):
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr(tuning, "_CPU_LIMIT", tmp_path / "cpu.max")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    assert tuning.step_instances() == count


def test_a_stored_plan_loses_its_cuda_graphs_and_keeps_its_tuning(repository, tmp_path, capsys):
    shutil.copy(STORED / "tensorrt/pairwise.pbtxt", config := repository / "pairwise/config.pbtxt")
    assert len(read_config(config).optimization.cuda.graph_spec) == 48
    edit(config, "count: 1", "count: 2")
    edit(config, "dynamic_batching {", "dynamic_batching { preferred_batch_size: 512")
    stored = Repository.open(repository)
    layout = replace(stored.manifest.layout, max_tokens=256, channels=3)
    plans = {"target": Target("tensorrt", "fp16", "cuda"), "layout": layout}
    (repository / "pointwise/config.pbtxt").unlink()
    with_plans = replace(stored, manifest=structs.replace(stored.manifest, **plans))
    tuning.lay_out([Served("plans", "", with_plans, "")], tmp_path / "out")

    served = read_config(tmp_path / "out/pairwise/config.pbtxt")
    assert (served.backend, served.max_batch_size, served.instance_group[0].count) == (
        "tensorrt",
        256,
        2,
    )
    assert not served.optimization.cuda.graphs
    assert not served.optimization.cuda.graph_spec
    assert not served.dynamic_batching.preferred_batch_size
    assert served.dynamic_batching.default_queue_policy.default_timeout_microseconds
    assert capsys.readouterr().err.endswith(
        "sets preferred_batch_size itself, and drops the edit\n"
    )


def test_one_command_makes_it_fit_for_a_stock_triton(repository, tmp_path):
    with pytest.raises(ModelError, match="run `h2ce configure`"):
        lineup_in_triton(repository / "rerank")
    edit(repository / "pairs/config.pbtxt", "count: 1", "count: 2")
    done = h2ce("configure", repository)
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert read_config(repository / "pairs/config.pbtxt").instance_group[0].count == 2
    upgraded = contents(repository)
    tuning.rewrite(Repository.open(repository))
    assert contents(repository) == upgraded

    with stock_triton(repository, tmp_path) as address, Client(address.grpc_url) as client:
        assert_ranks_as_released(client)
    export(load_model(STORED / "checkpoint"), repository)  # It knows every file as its own.


def test_configs_may_be_absent_or_under_a_name_of_the_users_but_not_broken(repository, tmp_path):
    (own := repository / "pointwise/configs/big.pbtxt").parent.mkdir()
    (repository / "pointwise/config.pbtxt").rename(own)
    edit(own, "count: 1", "count: 5")
    tuning.lay_out(lineup(repository), out := tmp_path / "out")
    paths = out / "pointwise/config.pbtxt", out / "pointwise/configs/big.pbtxt"
    assert [read_config(path).instance_group[0].count for path in paths] == [1, 5]
    edit(own, "count: 5", "cuont: 5")
    with pytest.raises(ModelError, match=r"big\.pbtxt: .*cuont"):
        tuning.rewrite(Repository.open(repository))


def test_the_released_client_works(tiny_server, tiny_client, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    subprocess.run(["tar", "x", "-C", tmp_path], input=archive.stdout, check=True)
    program = (
        "import h2ce, h2ce.triton, sys; client = h2ce.Client(sys.argv[1]); "
        "print(client.model_info().format.name, client.rerank('bar', ['Sol', 'bar', 'Vela']).order)"
    )
    command = [sys.executable, "-c", program, tiny_server.grpc_url]
    printed = subprocess.check_output(command, cwd=tmp_path / "src", text=True)
    assert printed == f"h2ce {tiny_client.rerank('bar', ['Sol', 'bar', 'Vela']).order}\n"
