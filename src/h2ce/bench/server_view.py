"""What a running Triton can tell about itself and about a workload."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import tritonclient.grpc as triton

from h2ce.api.contract import FRONT, INFO_MODEL, Tensors, chosen_model, step_prefix
from h2ce.api.key import grpc_headers
from h2ce.client.calls import models_in, triton_inputs, typed_errors
from h2ce.pipeline.flow import Job
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.serve.tensors import ENSEMBLE, JOB, TEXT, encode, sequences_in

_SECONDS_TO_ANSWER = 300
_SECONDS_TO_RECORD = 0.05  # Triton answers a request first, and counts it afterwards.


@dataclass(frozen=True)
class StepTime:
    """Means over the requests of a run."""

    queue_ms: float
    compute_ms: float
    requests_in_batch: float


class ServerView:
    def __init__(self, url: str, model: str | None = None) -> None:
        self._url, self._triton = url, triton.InferenceServerClient(url)
        served = list(models_in(self._ask("get_model_config", INFO_MODEL)))
        prefix = step_prefix(chosen_model(model, served), served)
        ensemble = self._ask("get_model_config", prefix + ENSEMBLE).config
        names = [step.model_name for step in ensemble.ensemble_scheduling.step]
        self._steps = {
            n.removeprefix(prefix): self._ask("get_model_config", n).config for n in names
        }
        self.layout = msgspec.json.decode(self._parameter("layout"), type=Layout)

    def description(self) -> dict[str, object]:
        engine = self._steps[Stage.POINTWISE]
        return {
            "url": self._url,
            "triton": self._ask("get_server_metadata").version,
            "exported_for": self._parameter("exported_for"),
            "backend": engine.backend,
            "gpus": sum(len(group.gpus) for group in engine.instance_group),
        }

    def counters(self) -> dict[str, Any]:
        """For each step: its requests, batches, and nanoseconds of queueing and computing."""
        time.sleep(_SECONDS_TO_RECORD)
        return {
            model.name: np.array(
                [
                    (times := model.inference_stats).success.count,
                    model.execution_count,
                    times.queue.ns,
                    times.compute_input.ns + times.compute_infer.ns + times.compute_output.ns,
                ]
            )
            for model in self._ask("get_inference_statistics").model_stats
        }

    def step_times_since(self, before: dict[str, Any]) -> dict[str, StepTime]:
        """They take in any other traffic that the server had meanwhile."""
        after, times = self.counters(), {}
        for name, step in self._steps.items():
            calls, batches, queue, compute = (after[step.name] - before[step.name]).tolist()
            # A large request makes several calls, and one that is refused makes none.
            if (requests := min(calls, (after[FRONT] - before[FRONT])[0].item())) and batches:
                times[name] = StepTime(
                    queue / requests / 1e6, compute / requests / 1e6, calls / batches
                )
        return times

    def token_lengths(self, requests: Sequence[EncodedRequest]) -> dict[Stage, list[list[int]]]:
        """Of every sequence of each request. The steps are called one by one, to see them."""
        lengths: dict[Stage, list[list[int]]] = {stage: [] for stage in Stage}
        for request in requests:
            job = Job(self.layout, request.plan(self.layout.cascade), len(request.candidates))
            tensors = {JOB: encode(job), TEXT: encode(request)}
            for name in self._steps:
                if name in lengths:
                    lengths[Stage(name)].append(sequences_in(tensors)[0].lengths.tolist())
                if name == Stage.PAIRWISE:
                    break
                tensors |= self._call_step(name, tensors)
        return lengths

    def close(self) -> None:
        self._triton.close()

    def _parameter(self, name: str) -> str:
        return str(self._steps[INFO_MODEL].parameters[name].string_value)

    def _call_step(self, name: str, tensors: Tensors) -> Tensors:
        config = self._steps[name]
        inputs = {each.name: tensors[each.name] for each in config.input if each.name in tensors}
        answer = self._ask("infer", config.name, triton_inputs(inputs))
        return {each.name: answer.as_numpy(each.name) for each in config.output}

    def _ask(self, method: str, *arguments: object) -> Any:
        with typed_errors(self._url):
            return getattr(self._triton, method)(
                *arguments, headers=grpc_headers(), client_timeout=_SECONDS_TO_ANSWER
            )
