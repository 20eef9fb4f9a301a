"""Triton's files, derived from a manifest: the front, and the ensemble wired from the flow.

A GPU stage's `config.pbtxt`, which a stock Triton reads, names a native backend if the engine has
one. Those in `configs/` run the same file from Python, for the embedded server.
"""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from h2ce.api.contract import ANY, FRONT, INFO_MODEL, INFO_PARAMETER, RANKED, REQUEST, Spec, Specs
from h2ce.api.target import DeviceKind
from h2ce.pipeline.flow import FIRST_STEP, LAST_STEP, flow
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, MAX_ROWS, RowShape
from h2ce.repository import Manifest
from h2ce.serve.tensors import (
    CANDIDATES,
    CANDIDATES_OUT,
    ENSEMBLE,
    JOB,
    JOB_OUT,
    SEQUENCES,
    SLOTS,
    TEXT,
    engine_inputs,
)

Configs = dict[str, Any]
"""By their paths in a repository."""

_QUEUE_TIMEOUT_SECONDS = 30
"""It frees the calls behind a backend that hangs, where no supervisor ends the server first."""
_RECORD = Spec("UINT8", (ANY,))
_JOB, _CANDIDATES = {JOB: _RECORD}, {CANDIDATES: _RECORD}
_FIRST_INPUTS = _JOB | dict.fromkeys([TEXT, CANDIDATES], _RECORD._replace(optional=True))
_CLASSES = {FIRST_STEP: "TokenizeStep", LAST_STEP: "CopelandStep"}
_SOURCE = '''"""Triton loads this file. The model itself is part of the h2ce package."""

from h2ce.serve.{module} import {name}


class TritonPythonModel({name}):
    pass
'''


class _Model(NamedTuple):
    name: str
    inputs: Specs
    outputs: Specs
    is_batched: bool = False
    """An engine is: Triton joins the calls of several requests for it."""


def python_config_name(device: DeviceKind) -> str:
    """For Triton's `--model-config-name`. A model without such a config uses `config.pbtxt`."""
    return f"python-{device}"


def derived_configs(manifest: Manifest) -> Configs:
    layout, target = manifest.layout, manifest.target
    steps = {step.name: step for step in _steps(manifest)}
    models = [_Model(FRONT, REQUEST, RANKED), *steps.values()]
    configs = {f"{model.name}/config.pbtxt": _step_config(model) for model in models}
    configs[f"{ENSEMBLE}/config.pbtxt"] = _ensemble_config(list(steps.values()))
    parameters = configs[f"{INFO_MODEL}/config.pbtxt"].parameters
    parameters["exported_for"].string_value = str(target)
    parameters["layout"].string_value = msgspec.json.encode(layout).decode()
    parameters[INFO_PARAMETER].string_value = msgspec.json.encode(manifest.info).decode()
    for stage in layout.stages if target.device == "cuda" else ():
        step = steps[stage]
        configs[f"{stage}/config.pbtxt"] = _gpu_config(step, manifest, layout.row_shape(stage))
        devices: list[DeviceKind] = ["cuda"] if target.engine == "tensorrt" else ["cuda", "cpu"]
        for device in devices:
            name = f"{stage}/configs/{python_config_name(device)}.pbtxt"
            configs[name] = _step_config(step, device)
    return configs


def add_native_defaults(config: Any) -> None:
    """What a native backend must not lack, unless the user has set it otherwise."""
    if config.backend not in ("tensorrt", "onnxruntime"):
        return
    if config.HasField("dynamic_batching"):
        queue = config.dynamic_batching.default_queue_policy
        if not queue.default_timeout_microseconds:
            queue.default_timeout_microseconds = _QUEUE_TIMEOUT_SECONDS * 10**6
    if config.backend == "onnxruntime":
        providers = config.optimization.execution_accelerators.gpu_execution_accelerator
        cuda = next((each for each in providers if each.name == "cuda"), None)
        (cuda or providers.add(name="cuda")).parameters.setdefault("use_tf32", "0")


def triton_files(configs: Configs, prefix: str = "") -> dict[str, str]:
    """The configs as text, and each model's `model.py`. With a prefix, there is no front."""
    own = {path: each for path, each in configs.items() if not (prefix and each.name == FRONT)}
    files = {path: _as_text(_prefixed(config, prefix)) for path, config in own.items()}
    for model in sorted({config.name for config in own.values()} - {ENSEMBLE}):
        step = _CLASSES.get(model, "EngineStep" if model in tuple(Stage) else "ChoosingStep")
        module, name = ("front", "Front") if model == FRONT else ("steps", step)
        files[f"{model}/1/model.py"] = _SOURCE.format(module=module, name=name)
    # Triton needs a version folder even for an ensemble, and git and object stores drop empty ones.
    files[f"{ENSEMBLE}/1/.keep"] = ""
    return {prefix + path: text for path, text in files.items()}


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _prefixed(config: Any, prefix: str) -> Any:
    config = copy.deepcopy(config)
    config.name = prefix + config.name
    for step in config.ensemble_scheduling.step:
        step.model_name = prefix + step.model_name
    return config


def _steps(manifest: Manifest) -> list[_Model]:
    steps, scored = [], Specs()
    for name, stage in flow(manifest.layout).items():
        batch = {
            key: Spec("FP32" if array.dtype.kind == "f" else "INT32", (ANY, *array.shape[1:]))
            for key, array in engine_inputs(manifest, stage, None).items()
        }
        slots = {SLOTS: batch.pop(SLOTS)} if SLOTS in batch else {}
        if not slots:
            batch = {SEQUENCES: Spec("UINT8", (ANY, ANY))}
        if name == FIRST_STEP:
            steps.append(_Model(name, _FIRST_INPUTS, _JOB | _CANDIDATES | batch | slots))
        else:
            steps.append(_Model(name, _JOB | _CANDIDATES | scored, _JOB | batch | slots))
        width = manifest.layout.row_shape(stage).slots if slots else ANY
        logits = {LOGITS: Spec("FP32", (ANY, width))}
        steps.append(_Model(stage, batch, logits, is_batched=True))
        scored = logits | slots
    return [*steps, _Model(LAST_STEP, _JOB | scored, _JOB)]


def _step_config(step: _Model, device: DeviceKind = "cpu") -> Any:
    batched, kind = step.is_batched, "KIND_GPU" if device == "cuda" else "KIND_CPU"
    return ModelConfig(
        name=step.name,
        backend="python",
        max_batch_size=MAX_ROWS if batched else 0,
        input=_tensors(step.inputs, batched),
        output=_tensors(step.outputs, batched),
        # A GPU group that names no GPU has an instance on each. Triton takes no count as 1.
        instance_group=[{"kind": kind, "count": 1 if batched else None}],
        # No queue delay: a lone request never waits, and those that come meanwhile share a batch.
        dynamic_batching={} if batched else None,
    )


def _gpu_config(step: _Model, manifest: Manifest, shape: RowShape) -> Any:
    config, target = _step_config(step, "cuda"), manifest.target
    if not target.reads_rows:
        return config
    config.backend = target.engine
    zeros = {
        tensor.name: {"data_type": tensor.data_type, "dims": tensor.dims, "zero_data": True}
        for tensor in config.input
    }
    for rows in (1, shape.usual_rows):
        config.model_warmup.add(name=f"padding_{rows}", batch_size=rows, inputs=zeros)
    dims = {tensor.name: {"dim": tensor.dims} for tensor in config.input}
    for rows in manifest.cuda_graph_rows:
        config.optimization.cuda.graphs = True
        config.optimization.cuda.graph_spec.add(batch_size=rows, input=dims)
    add_native_defaults(config)
    return config


def _ensemble_config(steps: list[_Model]) -> Any:
    """Each input is wired to the latest output of the same name."""
    wire = {name: name for name in _FIRST_INPUTS}
    schedule = []
    for step in steps:
        inputs = {name: wire[name] for name in step.inputs}
        outputs = {name: f"{step.name}.{name}" for name in step.outputs}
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
        name=ENSEMBLE,
        platform="ensemble",
        input=_tensors(_FIRST_INPUTS, batched=False),
        output=_tensors(dict.fromkeys([JOB_OUT, CANDIDATES_OUT], _RECORD), batched=False),
        ensemble_scheduling={"step": schedule},
    )


def _tensors(specs: Specs, batched: bool) -> list[dict[str, object]]:
    return [
        {"name": name, "data_type": f"TYPE_{spec.type}", "dims": spec.dims[int(batched) :]}
        | ({"optional": True} if spec.optional else {})
        | ({"allow_ragged_batch": True} if batched and name == SEQUENCES else {})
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
