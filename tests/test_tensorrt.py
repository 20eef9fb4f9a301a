"""The real plan-building code, given TensorRT-RTX, which builds without a GPU."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from h2ce import ModelError, Reranker
from h2ce.api.target import TOLERANCE, Device, Target
from h2ce.engines.parity import Reference
from h2ce.engines.tensorrt import TensorRTEngine, tensorrt_log
from h2ce.export.build import build
from h2ce.export.plan import PlanBuilder
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.pipeline.layout import TWO_STAGES, Stage
from h2ce.repository import Repository
from tests.places import invented_places
from tests.support import FP16, PROJECT, logits_of, read_config, served, without_a_gpu

tensorrt_rtx = pytest.importorskip("tensorrt_rtx")
from tests.fake_gpu import FakeGpu, build_without_a_gpu, fused_attention_kernels  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
GPU = Device("cuda")


@pytest.fixture(scope="module")
def starter_fp16(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter-fp16")
    export(load_model("starter"), folder, Target("onnxruntime", "fp16", "cuda"))
    return folder


@pytest.fixture
def build_plan(monkeypatch, tmp_path):
    """Returns the builder's log."""
    build_without_a_gpu(monkeypatch)

    def build_plan(repository, stage):
        builder = PlanBuilder(tensorrt_rtx, tmp_path / "cache" / "timings")
        shape = Repository.open(repository).manifest.layout.row_shape(stage)
        builder.build(repository / stage / "1/model.onnx", tmp_path / "plan", shape)
        return "\n".join(line for _, line in builder.log.lines)

    return build_plan


@pytest.mark.parametrize("stage", Stage)
def test_every_stage_builds_with_attention_fused(build_plan, starter_fp16, stage, tmp_path):
    log = build_plan(starter_fp16, stage)
    layers = 4 if stage is Stage.SCREEN else 12
    assert len(fused_attention_kernels(log)) == layers  # One each, the CLS-only one too.
    assert "MinShape: [1,256], OptShape: [24,256], MaxShape: [256,256]" in log
    assert (tmp_path / "plan").stat().st_size > 200e6
    assert (tmp_path / "cache" / "timings").exists()


@pytest.mark.parametrize(("precision", "kind"), [("int8", "Int8"), ("fp8", "FP8")])
def test_8_bit_graphs_build_with_8_bit_products(
    build_plan, monkeypatch, tiny_checkpoint, labelled_file, tmp_path, precision, kind
):
    build_without_a_gpu(monkeypatch, "SM89")  # The first with FP8.
    target = Target.chosen(precision=precision, device="cuda")
    export(load_model(tiny_checkpoint), tmp_path / "onnx", target, labelled_file)
    for stage in TWO_STAGES:
        log = build_plan(tmp_path / "onnx", stage)
        products = [line for line in log.splitlines() if "LayerType: gemm" in line]
        assert any(f"Datatype: {kind}" in line for line in products)


def infinite_weight(model):
    [weight] = [each for each in model.graph.initializer if each.name.endswith("tokens.weight")]
    values = numpy_helper.to_array(weight).copy()
    values[5, 5] = np.inf
    weight.CopyFrom(numpy_helper.from_array(values, weight.name))


def foreign_operator(model):
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Swish"


def attention_with_key_lengths(model):
    inputs = ["q", "k", "v", "", "", "", "nonpad_kv_seqlen"]
    model.graph.node.append(helper.make_node("Attention", inputs, ["attended"]))


def fixed_row_axis(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3


def row_count_baked_into_a_reshape(rows):
    def damage(model):
        model.graph.initializer.append(numpy_helper.from_array(np.array([rows, 256, 2, 16]), "to"))
        next(node for node in model.graph.node if node.op_type == "Reshape").input[1] = "to"

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (infinite_weight, r"tokens\.weight' is not finite"),
        (foreign_operator, "operator Swish"),
        (attention_with_key_lengths, "operator Attention"),
        (fixed_row_axis, "rows must be the one dynamic axis"),
        (row_count_baked_into_a_reshape(3), "row count baked into it"),
        (row_count_baked_into_a_reshape(24), "row count baked into it"),
    ],
)
def test_faults_that_tensorrt_lets_through_stop_the_build(
    monkeypatch, tiny_fp16, tmp_path, damage, cause
):
    build_without_a_gpu(monkeypatch)
    model = onnx.load(tiny_fp16 / "pointwise/1/model.onnx")
    damage(model)
    onnx.save(model, graph := tmp_path / "model.onnx", save_as_external_data=True)
    shape = Repository.open(tiny_fp16).manifest.layout.row_shape(Stage.POINTWISE)

    with pytest.raises(ModelError, match=cause):
        PlanBuilder(tensorrt_rtx, tmp_path / "timings").build(graph, tmp_path / "plan", shape)
    assert not (tmp_path / "plan").exists()


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # Where the timing cache goes.
    return FakeGpu(monkeypatch)


def test_a_built_repository_ranks_and_refuses_another_platform(
    gpu, tiny_checkpoint, tiny_reranker, tmp_path, capsys, monkeypatch
):
    folder, places = tmp_path / "plans", invented_places(30)
    export(load_model(tiny_checkpoint), folder, Target("tensorrt", "fp16", "cuda"))
    assert "Building engine 1/" in capsys.readouterr().err
    assert not list(folder.rglob("*.onnx*"))
    assert json.loads((folder / "h2ce.json").read_text())["platform"]["gpu"] == "Pretend A100"
    for committed in (PROJECT / "model_repository").rglob("*.pbtxt"):
        built = folder / committed.relative_to(PROJECT / "model_repository")
        assert built.read_text().replace(tiny_checkpoint.name, "example") == committed.read_text()

    expected = logits_of(tiny_reranker.rerank("bar", places))
    assert logits_of(Reranker(folder).rerank("bar", places)) == pytest.approx(expected, abs=FP16)
    with pytest.raises(ModelError, match="need a GPU"):
        Reranker(folder, device="cpu")

    gpu.name = b"Pretend L4"
    with pytest.raises(ModelError, match=r"built with .* A100 .* has .* L4"), served(folder):
        pass
    gpu.name = b"Pretend A100"
    monkeypatch.setattr(tensorrt_rtx, "__version__", "12.0")
    with pytest.raises(ModelError, match=r"has TensorRT 12\.0 .*run `h2ce build`"):
        Reranker(folder)


def test_an_engine_cuts_a_batch_allocates_nothing_and_passes_errors_on(gpu, tiny_fp16, tmp_path):
    build(tiny_fp16, tmp_path / "plans", GPU)
    gpu.has_context = False
    device = (plans := Repository.open(tmp_path / "plans")).device()
    assert not gpu.has_context  # That is all that the supervisor does.

    engine, allocations = plans.engine(Stage.POINTWISE, device), gpu.allocations
    many = Reference.load(tiny_fp16 / "pointwise/1/reference.npz").repeated(140)
    assert len(many.sequences.token_ids) > 256 * 256
    assert many.check(engine, "fp16", "the plan") < FP16
    plans.check(Stage.POINTWISE, engine)
    assert gpu.allocations == allocations
    gpu.error = "Cuda Runtime (an illegal memory access was encountered)"
    with pytest.raises(ModelError, match=r"cannot run the plan: .*an illegal memory access"):
        engine(many.sequences)


def test_a_plan_that_does_not_load_gives_tensorrts_own_reason(
    gpu, tiny_fp16, tmp_path, monkeypatch
):
    real = tensorrt_rtx.Runtime(tensorrt_log(tensorrt_rtx))
    monkeypatch.setattr(gpu, "deserialize_cuda_engine", real.deserialize_cuda_engine)
    (tmp_path / "plan").write_bytes(bytes(4096))
    shape = Repository.open(tiny_fp16).manifest.layout.row_shape(Stage.POINTWISE)
    with pytest.raises(ModelError, match=r"cannot load .*plan: .*Error Code"):
        TensorRTEngine(tmp_path / "plan", shape, GPU)


def test_cuda_graphs_are_an_option_with_a_few_sizes(gpu, tiny_fp16, tmp_path):
    build(tiny_fp16, tmp_path / "plans", GPU, cuda_graphs=True)
    config = read_config(tmp_path / "plans/pairwise/config.pbtxt")
    dims, graphs = {each.name: each.dims for each in config.input}, config.optimization.cuda
    assert graphs.graphs
    assert [each.batch_size for each in graphs.graph_spec] == [1, 4, 8, 12, 16]
    assert all({n: s.dim for n, s in each.input.items()} == dims for each in graphs.graph_spec)


def test_an_8_bit_plan_is_judged_on_its_rankings(
    gpu, monkeypatch, tiny_checkpoint, labelled_file, varied_file, tmp_path
):
    graphs, plans = tmp_path / "onnx", tmp_path / "plans"
    target = Target.chosen(precision="int8", device="cuda")
    simulated = export(load_model(tiny_checkpoint), graphs, target, labelled_file).parity
    with np.load(graphs / "trial.npz") as stored:
        assert set(stored) == {"digest", *TWO_STAGES}
    with pytest.raises(ModelError, match="pass --calibration"):
        build(graphs, plans, GPU)
    with pytest.raises(ModelError, match="calibrated on other requests"):
        build(graphs, plans, GPU, requests=varied_file)

    gpu.logit_gain = 0.6
    monkeypatch.setitem(TOLERANCE, "int8", 5)  # So that the seeded rows let it through.
    with pytest.raises(ModelError, match="8 bits damage the pointwise stage"):
        build(graphs, plans, GPU, requests=labelled_file)
    gpu.logit_gain = 1
    for stage, real in build(graphs, plans, GPU, requests=labelled_file).parity.items():
        assert real.agreement == pytest.approx(simulated[stage].agreement, abs=0.02)
        assert real.logit_error != simulated[stage].logit_error


def test_a_timing_cache_that_cannot_be_used_costs_no_build(gpu, tiny_fp16, tmp_path, capsys):
    (tmp_path / "file").touch()
    build(tiny_fp16, tmp_path / "plans", GPU, timing_cache=tmp_path / "file" / "cache")
    assert "timing cache was not saved" in capsys.readouterr().err
    assert (tmp_path / "plans/pairwise/1/model.plan").exists()


@pytest.mark.parametrize(("error", "cause"), [(0.5, "off by 0.5"), (np.inf, "overflows FP16")])
def test_a_plan_that_differs_from_fp32_is_never_published(gpu, tiny_fp16, tmp_path, error, cause):
    gpu.logit_error = error
    with pytest.raises(ModelError, match=cause):
        build(tiny_fp16, tmp_path / "out" / "plans", GPU)
    assert not list((tmp_path / "out").iterdir())


def test_build_refuses_cpu_graphs_and_never_replaces_its_source(
    tiny_repository, tiny_fp16, tmp_path
):
    with pytest.raises(ModelError, match="--precision fp16"):
        build(tiny_repository, tmp_path, GPU)
    with pytest.raises(ModelError, match="name a new folder"):
        build(tiny_fp16, tiny_fp16, GPU)


@without_a_gpu
def test_building_without_a_gpu_is_an_error(monkeypatch, tiny_fp16, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt_rtx)
    with pytest.raises(ModelError, match="TensorRT needs a GPU"):
        build(tiny_fp16, tmp_path / "plans", GPU)


def test_building_and_serving_plans_imports_neither_torch_nor_onnx_runtime():
    modules = "h2ce.cli.app, h2ce.export.build, h2ce.serve.supervisor, h2ce.engines.cuda"
    code = f"import sys, {modules}; print(*{{'torch', 'onnxruntime'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
