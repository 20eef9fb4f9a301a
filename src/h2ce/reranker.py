"""Reranking in the caller's own process."""

from collections.abc import Sequence
from pathlib import Path

from h2ce.api.errors import ModelError
from h2ce.api.model_info import ModelInfo
from h2ce.api.request import Candidate, EncodedRequest, PositionLike
from h2ce.api.result import Ranking
from h2ce.api.target import Device, Target
from h2ce.export.repository import MANIFEST_FILE, Repository
from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.tokenize import RequestTokenizer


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
        self._info, self._tokenize, self._pipeline = load(model, format, device)

    def rerank(
        self,
        query: str,
        candidates: Sequence[Candidate],
        position: PositionLike | None = None,
        top_k: int | None = None,
        half_matrix: bool = False,
    ) -> Ranking:
        """Rank every candidate. Stage 2 reorders the best `top_k`: 10 by default, none if 0."""
        request = EncodedRequest.from_arguments(query, candidates, position, top_k, half_matrix)
        ranked = self._pipeline(self._tokenize(request), request.top_k, request.half_matrix)
        return Ranking.from_tensors(as_tensors(ranked), candidates)

    def model_info(self) -> ModelInfo:
        return self._info


def _load_repository(
    folder: str | Path, format: str | Path | None, device_name: str | None
) -> tuple[ModelInfo, RequestTokenizer, Pipeline]:
    repository = Repository.open(Path(folder))
    if format is not None and load_format(format) != repository.manifest.format:
        raise ModelError(f"{folder} was exported with a format other than '{format}'")
    device = repository.device(device_name)
    repository.verify()
    manifest = repository.manifest
    engines = {stage: repository.engine(stage, device) for stage in manifest.layout.stages}
    return manifest.info, repository.tokenizer(), Pipeline(manifest.layout, engines)


def _load_torch(
    name: str | Path, format: str | Path | None, device_name: str | None
) -> tuple[ModelInfo, RequestTokenizer, Pipeline]:
    from h2ce.engines.torch import torch_engine
    from h2ce.models.checkpoint import load_model

    device, model = Device.named(device_name or "cpu"), load_model(name, format)
    precision, layout = Target.chosen("torch", None, device.kind).precision, model.layout
    engines = {
        stage: torch_engine(model.scorer(stage), layout.row_shape(stage), precision, device)
        for stage in layout.stages
    }
    info = ModelInfo(model.source.label, model.config.format)
    return info, model.tokenizer, Pipeline(layout, engines)
