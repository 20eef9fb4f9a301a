"""Reranking in the caller's own process."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from h2ce.api.errors import ModelError
from h2ce.api.result import Ranking, model_id, model_id_tensor
from h2ce.api.target import Device, Target
from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.deadline import Deadline
from h2ce.pipeline.flow import Budget, Pipeline
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.model_info import ModelInfo
from h2ce.pipeline.request import (
    Candidate,
    Cut,
    EncodedRequest,
    PositionLike,
    check_timeout,
    check_top_n,
)
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.repository import MANIFEST_FILE, Repository

_Loaded = tuple[ModelInfo, RequestTokenizer, Pipeline, Device, str]
_TOKENS_BETWEEN_TIMEOUT_CHECKS = {"cpu": 3_072, "cuda": 8_192}


class Reranker:
    """Gives what the server gives, without one. Threads may share it.

    `model` is an exported repository, which runs on the engine and device it was made for, or else
    `starter`, a checkpoint folder or a Hub id, which run in torch: on the CPU in FP32, or in FP16
    if `device` is `cuda` or `cuda:N`.
    """

    def __init__(
        self,
        model: str | Path = "starter",
        format: str | Path | None = None,
        device: str | None = None,
    ) -> None:
        load = _load_repository if (Path(model) / MANIFEST_FILE).exists() else _load_torch
        self._info, self._tokenize, self._pipeline, self._device, id = load(model, format, device)
        self._id = model_id_tensor(id)

    def rerank(
        self,
        query: str,
        candidates: Sequence[Candidate],
        position: PositionLike | None = None,
        top_k: int | None = None,
        half_matrix: bool = False,
        *,
        exact: bool = False,
        top_n: int | None = None,
        timeout: float | None = None,
        cut: Cut | None = None,
    ) -> Ranking:
        """As `Client.rerank`. A `timeout` is checked after each piece of the work."""
        check_top_n(top_n)
        check_timeout(timeout)
        request = EncodedRequest.from_arguments(
            query, candidates, position, top_k, half_matrix, exact, cut
        )
        pipeline, deadline = self._pipeline, None
        if timeout is not None:
            piece = _TOKENS_BETWEEN_TIMEOUT_CHECKS[self._device.kind]
            pipeline = replace(pipeline, budget=Budget(piece, piece))
            deadline = Deadline.after(timeout)
        ranked = pipeline(self._tokenize(request), request.plan(self._info.cascade), deadline)
        return Ranking.from_tensors({**as_tensors(ranked), **self._id}, candidates, top_n)

    def model_info(self) -> ModelInfo:
        return self._info


def _load_repository(
    folder: str | Path, format: str | Path | None, device_name: str | None
) -> _Loaded:
    repository = Repository.open(Path(folder))
    if format is not None and not load_format(format).names(repository.manifest.format):
        raise ModelError(f"{folder} was exported with a format other than '{format}'")
    device = repository.device(device_name)
    repository.verify()
    manifest = repository.manifest
    engines = {stage: repository.engine(stage, device) for stage in manifest.layout.stages}
    id = model_id(repository.folder.resolve().name, manifest.digest)
    return manifest.info, repository.tokenizer(), Pipeline(manifest.layout, engines), device, id


def _load_torch(name: str | Path, format: str | Path | None, device_name: str | None) -> _Loaded:
    from h2ce.engines.torch import torch_engine
    from h2ce.models.checkpoint import load_model

    device, model = Device.named(device_name or "cpu"), load_model(name, format)
    precision, layout = Target.chosen("torch", None, device.kind).precision, model.layout
    engines = {
        stage: torch_engine(model.scorer(stage), layout.row_shape(stage), precision, device)
        for stage in layout.stages
    }
    label, own_format = model.source.label, model.config.format
    info = ModelInfo(label, own_format, layout.cascade, layout.max_tokens, precision)
    id = model_id(label.partition("@")[0], model.digest(layout, own_format))
    return info, model.tokenizer, Pipeline(layout, engines), device, id
