"""Each API that we speak: its request, its answer and its errors.

Every one ignores keys that it does not know, and takes null as absent.
"""

import uuid
from abc import abstractmethod
from http import HTTPStatus
from typing import Annotated, Any

from msgspec import Meta, Struct

from h2ce.api.request import Candidate
from h2ce.api.result import Ranking, Result
from h2ce.pipeline.formats.schema import Format
from h2ce.serve.rest.documents import Document, as_candidates, as_text

_TEI_ERROR_TYPES = {
    HTTPStatus.TOO_MANY_REQUESTS: "Overloaded",
    HTTPStatus.SERVICE_UNAVAILABLE: "Unhealthy",
}


class Body(Struct, kw_only=True):
    query: Annotated[str, Meta(description="It may end in `; Position: lat, lon`.")]
    position: dict[str, Any] | list[float] | None = None
    top_n: Annotated[int, Meta(ge=0, description="Only the best so many; 0 is all.")] | None = None
    exact: Annotated[bool, Meta(description="Use no cascade.")] | None = None

    @abstractmethod
    def candidates_for(self, format: Format) -> list[Candidate]: ...

    @abstractmethod
    def answer(self, ranking: Ranking, model: str) -> object: ...

    def choices(self) -> dict[str, Any]:
        """The caller's own, or None. In other APIs, `top_k` would mean `top_n`."""
        return {"exact": self.exact}

    @staticmethod
    def error(status: HTTPStatus, message: str) -> object:
        usual = "Backend" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else "Validation"
        return {"error": message, "error_type": _TEI_ERROR_TYPES.get(status, usual)}


class OwnAnswer(Struct):
    id: Any
    results: list[Result]
    preferences: tuple[tuple[float, ...], ...]
    degraded: bool


class OwnBody(Body, kw_only=True):
    """h2ce's own request."""

    candidates: list[Document]
    id: Any = None
    top_k: Annotated[int, Meta(description="How many stage 2 compares.")] | None = None
    half_matrix: bool | None = None

    def candidates_for(self, format: Format) -> list[Candidate]:
        return list(self.candidates)

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"top_k": self.top_k, "half_matrix": self.half_matrix}

    def answer(self, ranking: Ranking, model: str) -> OwnAnswer:
        return OwnAnswer(
            self.id, list(ranking[: self.top_n or None]), ranking.preferences, ranking.degraded
        )


class TeiResult(Struct, omit_defaults=True):
    index: int
    score: float
    text: str | None = None


class TeiBody(Body, kw_only=True):
    """text-embeddings-inference. Long text is always cut, whatever `truncate` says."""

    texts: list[str]
    raw_scores: bool | None = None
    return_text: bool | None = None

    def candidates_for(self, format: Format) -> list[Candidate]:
        return as_candidates(self.texts, format)

    def answer(self, ranking: Ranking, model: str) -> list[TeiResult]:
        # Logits go by rank too, as scores do, or a caller that sorts by them would undo stage 2.
        logits = sorted((result.pointwise for result in ranking), reverse=True)
        return [
            TeiResult(
                result.index,
                logit if self.raw_scores else result.score,
                self.texts[result.index] if self.return_text else None,
            )
            for result, logit in zip(ranking[: self.top_n or None], logits, strict=False)
        ]


class CohereResult(Struct, omit_defaults=True):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class CohereAnswer(Struct):
    id: str
    results: list[CohereResult]
    meta: dict[str, Any]
    model: str
    usage: dict[str, int]


class CohereBody(Body, kw_only=True):
    """Cohere, and Jina and vLLM, which add `model` and `usage` to its answer."""

    documents: list[Document]
    model: Annotated[Any, Meta(description="Ignored, since a server has one.")] = None
    return_documents: bool | None = None
    rank_fields: list[str] | None = None

    def candidates_for(self, format: Format) -> list[Candidate]:
        return as_candidates(self.documents, format, self.rank_fields)

    def answer(self, ranking: Ranking, model: str) -> CohereAnswer:
        results = [
            CohereResult(result.index, result.score, self._returned(result.index))
            for result in ranking[: self.top_n or None]
        ]
        meta = {"tokens": {"input_tokens": ranking.tokens}}
        return CohereAnswer(
            str(uuid.uuid4()), results, meta, model, {"total_tokens": ranking.tokens}
        )

    @staticmethod
    def error(status: HTTPStatus, message: str) -> object:
        """Cohere's clients read `message`, Jina's `detail`, and vLLM's `error`."""
        in_vllm = {"message": message, "type": status.phrase, "code": status.value}
        return {"message": message, "detail": message, "error": in_vllm}

    def _returned(self, index: int) -> dict[str, Any] | None:
        if not self.return_documents:
            return None
        document = self.documents[index]
        return (document if isinstance(document, dict) else {}) | {"text": as_text(document)}


DIALECT_WITH_KEY: dict[str, type[Body]] = {
    "texts": TeiBody,
    "documents": CohereBody,
    "candidates": OwnBody,
}
ANSWER_OF: dict[type[Body], Any] = {
    TeiBody: list[TeiResult],
    CohereBody: CohereAnswer,
    OwnBody: OwnAnswer,
}
