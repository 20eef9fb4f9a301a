"""The `config.pbtxt` and `model.py` of each model in the ensemble.

A GPU stage's `config.pbtxt`, which a stock Triton reads, names a native backend if the engine has
one. Those in `configs/` run the same file from Python, for the embedded server.
"""

from typing import Any, NamedTuple

import msgspec
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from h2ce.api.model_info import ModelInfo
from h2ce.api.target import DeviceKind, Target
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pack import RowShape
from h2ce.serve import contract
from h2ce.serve.contract import Specs

_STEP_SOURCE = '''"""Triton loads this file. The step itself is part of the h2ce package."""

from h2ce.serve.steps import {step}


class TritonPythonModel({step}):
    pass
'''


class Step(NamedTuple):
    name: str
    inputs: Specs
    outputs: Specs
    max_rows: int = 0
    """Above 0 for an engine, whose first axis Triton batches across requests."""


def python_config_name(device: DeviceKind) -> str:
    """For Triton's `--model-config-name`. A model without such a config uses `config.pbtxt`."""
    return f"python-{device}"


def ensemble_files(layout: Layout, target: Target, info: ModelInfo) -> dict[str, str]:
    """The repository's text files, by their path in it."""
    steps = {step.name: step for step in _steps(layout)}
    configs = {f"{contract.ENSEMBLE}/config.pbtxt": _ensemble_config(list(steps.values()))}
    configs |= {f"{name}/config.pbtxt": _step_config(step) for name, step in steps.items()}
    parameters = configs[f"{contract.FIRST_STEP}/config.pbtxt"].parameters
    parameters["exported_for"].string_value = str(target)
    parameters[contract.MODEL_INFO].string_value = msgspec.json.encode(info).decode()
    for stage in layout.stages if target.device == "cuda" else ():
        step = steps[stage]
        configs[f"{stage}/config.pbtxt"] = _gpu_config(step, target, layout.row_shape(stage))
        devices: list[DeviceKind] = ["cuda"] if target.engine == "tensorrt" else ["cuda", "cpu"]
        for device in devices:
            name = f"{stage}/configs/{python_config_name(device)}.pbtxt"
            configs[name] = _step_config(step, device)

    files = {name: _as_text(config) for name, config in configs.items()}
    files |= {f"{name}/1/model.py": _STEP_SOURCE.format(step=name.title()) for name in steps}
    # Triton needs a version folder even for an ensemble, and git and object stores drop empty ones.
    return files | {f"{contract.ENSEMBLE}/1/.keep": ""}


def _steps(layout: Layout) -> list[Step]:
    first, second = (
        Step(stage, contract.rows(layout, stage), contract.logits(layout, stage), stage.max_rows)
        for stage in Stage
    )
    return [
        Step(contract.FIRST_STEP, contract.REQUEST, first.inputs | contract.CANDIDATES),
        first,
        Step("pairs", first.outputs | contract.CANDIDATES, second.inputs | contract.SHORTLIST),
        second,
        Step("copeland", second.outputs | contract.SHORTLIST, contract.RANKED),
    ]


def _step_config(step: Step, device: DeviceKind = "cpu") -> Any:
    batched = step.max_rows > 0
    return ModelConfig(
        name=step.name,
        backend="python",
        max_batch_size=step.max_rows,
        input=_tensors(step.inputs, batched),
        output=_tensors(step.outputs, batched),
        # A GPU group that names no GPU has an instance on each.
        instance_group=[{"kind": "KIND_GPU" if device == "cuda" else "KIND_CPU", "count": 1}],
        # No queue delay: a lone request never waits, and those that come meanwhile share a batch.
        dynamic_batching={} if batched else None,
    )


def _gpu_config(step: Step, target: Target, shape: RowShape) -> Any:
    config = _step_config(step, "cuda")
    if target.engine == "torch":
        return config
    config.backend = target.engine
    zeros = {
        tensor.name: {"data_type": tensor.data_type, "dims": tensor.dims, "zero_data": True}
        for tensor in config.input
    }
    for rows in (1, shape.usual_rows):
        config.model_warmup.add(name=f"padding_{rows}", batch_size=rows, inputs=zeros)
    if target.engine == "tensorrt":
        # A CUDA graph serves one exact row count. Larger batches gain little from one.
        config.optimization.cuda.graphs = True
        dims = {tensor.name: {"dim": tensor.dims} for tensor in config.input}
        for rows in range(1, 2 * shape.usual_rows + 1):
            config.optimization.cuda.graph_spec.add(batch_size=rows, input=dims)
    return config


def _ensemble_config(steps: list[Step]) -> Any:
    """Each input is wired to the latest output of the same name."""
    wire = {name: name for name in contract.REQUEST}
    schedule = []
    for step in steps:
        inputs = {name: wire[name] for name in step.inputs}
        outputs = {n: n if n in contract.RANKED else f"{step.name}.{n}" for n in step.outputs}
        wire |= outputs
        schedule.append(
            {
                "model_name": step.name,
                "model_version": -1,
                "input_map": inputs,
                "output_map": outputs,
            }
        )
    return ModelConfig(
        name=contract.ENSEMBLE,
        platform="ensemble",
        input=_tensors(contract.REQUEST, batched=False),
        output=_tensors(contract.RANKED, batched=False),
        ensemble_scheduling={"step": schedule},
    )


def _tensors(specs: Specs, batched: bool) -> list[dict[str, object]]:
    return [
        {"name": name, "data_type": f"TYPE_{spec.type}", "dims": spec.dims[int(batched) :]}
        | ({"optional": True} if spec.optional else {})
        for name, spec in specs.items()
    ]


def _as_text(config: Any) -> str:
    def render(message: Any, **options: object) -> str:
        return str(
            text_format.MessageToString(message, use_short_repeated_primitives=True, **options)
        )

    def on_one_line_if_repetitive(message: Any, *_: object) -> str | None:
        repetitive = message.DESCRIPTOR.name in ("GraphSpec", "InputsEntry")
        return render(message, as_one_line=True) if repetitive else None

    return render(config, message_formatter=on_one_line_if_repetitive)
