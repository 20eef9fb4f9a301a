"""The `config.pbtxt` and `model.py` of each model in the ensemble."""

from typing import Any, NamedTuple

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from h2ce.stages.layout import Layout, Stage
from h2ce.triton import contract
from h2ce.triton.contract import Specs

_STEP_SOURCE = '''"""Triton loads this file. The step itself is part of the h2ce package."""

from h2ce.triton.steps import {step}


class TritonPythonModel({step}):
    pass
'''


class Step(NamedTuple):
    name: str
    inputs: Specs
    outputs: Specs
    max_rows: int = 0
    """Above 0 for an engine, whose first axis Triton batches across requests."""


def ensemble_files(layout: Layout) -> dict[str, str]:
    """The repository's text files, by their path in it."""
    steps = _steps(layout)
    files = {f"{contract.ENSEMBLE}/config.pbtxt": _as_text(_ensemble_config(steps))}
    # Triton needs a version folder even for an ensemble, and git and object stores drop empty ones.
    files[f"{contract.ENSEMBLE}/1/.keep"] = ""
    for step in steps:
        files[f"{step.name}/config.pbtxt"] = _as_text(_step_config(step))
        files[f"{step.name}/1/model.py"] = _STEP_SOURCE.format(step=step.name.title())
    return files


def _steps(layout: Layout) -> list[Step]:
    first, second = (
        Step(stage, contract.rows(layout, stage), contract.logits(layout, stage), stage.max_rows)
        for stage in Stage
    )
    return [
        Step("tokenize", contract.REQUEST, first.inputs | contract.CANDIDATES),
        first,
        Step("pairs", first.outputs | contract.CANDIDATES, second.inputs | contract.SHORTLIST),
        second,
        Step("copeland", second.outputs | contract.SHORTLIST, contract.RANKED),
    ]


def _step_config(step: Step) -> Any:
    batched = step.max_rows > 0
    return ModelConfig(
        name=step.name,
        backend="python",
        max_batch_size=step.max_rows,
        input=_tensors(step.inputs, batched),
        output=_tensors(step.outputs, batched),
        instance_group=[{"kind": "KIND_CPU", "count": 1}],
        # No queue delay: a lone request never waits, and those that come meanwhile share a batch.
        dynamic_batching={} if batched else None,
    )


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
    return str(text_format.MessageToString(config, use_short_repeated_primitives=True))
