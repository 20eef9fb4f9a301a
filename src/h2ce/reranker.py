"""Reranking in the caller's own process."""

from collections.abc import Sequence
from pathlib import Path

from h2ce.arrays import as_tensors
from h2ce.engines.base import Engine, absent_stage
from h2ce.errors import ModelError
from h2ce.formats.schema import load_format
from h2ce.pipeline import Pipeline
from h2ce.repository import MANIFEST_FILE, Repository
from h2ce.request import Candidate, EncodedRequest, PositionLike
from h2ce.result import Ranking
from h2ce.stages.layout import Stage
from h2ce.stages.tokenize import RequestTokenizer


class Reranker:
    """Gives what the server gives, without one. Threads may share it.

    `model` is an exported repository, which runs on its own engine and needs no torch, or else
    `starter`, a checkpoint folder or a Hub id, which run in torch on the CPU.
    """

    def __init__(self, model: str | Path = "starter", format: str | Path | None = None) -> None:
        load = _load_repository if (Path(model) / MANIFEST_FILE).exists() else _load_torch
        self._tokenize, self._pipeline = load(model, format)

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


def _load_repository(
    folder: str | Path, format: str | Path | None
) -> tuple[RequestTokenizer, Pipeline]:
    repository = Repository.open(Path(folder))
    if format is not None and load_format(format) != repository.manifest.format:
        raise ModelError(f"{folder} was exported with a format other than '{format}'")
    engines = {stage: repository.engine(stage) for stage in Stage}
    return repository.tokenizer(), Pipeline(repository.manifest.layout, engines)


def _load_torch(name: str | Path, format: str | Path | None) -> tuple[RequestTokenizer, Pipeline]:
    from h2ce.engines.torch import TorchEngine
    from h2ce.model.checkpoint import load_model

    model = load_model(name, format)
    engines: dict[Stage, Engine] = dict.fromkeys(Stage, absent_stage)
    engines |= {stage: TorchEngine(model.scorer(stage)) for stage in model.layout.stages}
    return model.tokenizer, Pipeline(model.layout, engines)
