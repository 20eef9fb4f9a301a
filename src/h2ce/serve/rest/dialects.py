"""Each API that we speak: its request, its answer and its errors.

Every one ignores keys that it does not know, and takes null as absent. An option of theirs that
would change a score is obeyed or refused.
"""

import uuid
from abc import abstractmethod
from http import HTTPStatus
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from h2ce.api.errors import InvalidRequestError
from h2ce.api.result import Ranking, Result
from h2ce.pipeline.arrays import falling
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.model_info import ModelInfo
from h2ce.pipeline.request import Candidate, Cut
from h2ce.serve.rest.documents import Document, as_candidates, as_text

_TEI_ERROR_TYPES = {
    HTTPStatus.TOO_MANY_REQUESTS: "Overloaded",
    HTTPStatus.SERVICE_UNAVAILABLE: "Unhealthy",
}
Side = Literal["Left", "Right", "left", "right"]
_LEFT = "Left", "left"


class Body(Struct, kw_only=True):
    query: Annotated[str, Meta(description="It may end in `; Position: lat, lon`.")]
    position: dict[str, Any] | list[float] | str | None = None
    model: Annotated[Any, Meta(description="Ignored by a server that has only one.")] = None
    top_n: Annotated[int, Meta(ge=0, description="Only the best so many; 0 is all.")] | None = None
    exact: Annotated[bool, Meta(description="Use no cascade.")] | None = None
    max_tokens_per_doc: Annotated[int, Meta(ge=0, description="0 is no limit.")] | None = None
    truncation_direction: Side | None = None

    @abstractmethod
    def candidates_for(self, format: Format) -> list[Candidate]: ...

    @abstractmethod
    def answer(self, ranking: Ranking, model: str) -> object: ...

    def choices(self) -> dict[str, Any]:
        """The caller's own, or None. In other APIs, `top_k` would mean `top_n`."""
        return {"exact": self.exact}

    def cut(self, info: ModelInfo) -> Cut:
        return Cut(self.max_tokens_per_doc or None, self.truncation_direction in _LEFT)

    @staticmethod
    def error(status: HTTPStatus, message: str) -> object:
        usual = "Backend" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else "Validation"
        return {"error": message, "error_type": _TEI_ERROR_TYPES.get(status, usual)}


class OwnAnswer(Struct):
    id: Any
    results: list[Result]
    preferences: list[list[float]]
    degraded: bool
    model: str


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
        results = [
            Result(
                each.index,
                each.id,
                _short(each.score),
                _short(each.pointwise),
                each.copeland and _short(each.copeland),
                each.truncated,
                each.stage,
            )
            for each in ranking[: self.top_n or None]
        ]
        preferences = [list(map(_short, row)) for row in ranking.preferences]
        return OwnAnswer(self.id, results, preferences, ranking.degraded, ranking.model)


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
        return [
            TeiResult(index, score, self.texts[index] if self.return_text else None)
            for index, score in _scores(ranking, bool(self.raw_scores))[: self.top_n or None]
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
    return_documents: bool | None = None
    rank_fields: list[str] | None = None
    max_chunks_per_doc: Annotated[int, Meta(description="Refused if it would matter.")] | None = (
        None
    )
    # The rest are vLLM's, but for Jina's `max_doc_length` and Infinity's `raw_scores`.
    max_doc_length: Annotated[int, Meta(ge=0)] | None = None
    truncation_side: Side | None = None
    raw_scores: bool | None = None
    use_activation: bool | None = None
    activation: bool | None = None
    truncate_prompt_tokens: int | None = None
    max_tokens_per_query: int | None = None
    instruction: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    def candidates_for(self, format: Format) -> list[Candidate]:
        return as_candidates(self.documents, format, self.rank_fields)

    def cut(self, info: ModelInfo) -> Cut:
        for key in ("truncate_prompt_tokens", "max_tokens_per_query"):
            if 0 < (getattr(self, key) or 0) < info.max_tokens:
                raise InvalidRequestError(
                    f"`{key}` cannot be below the model's {info.max_tokens} tokens; "
                    "`max_tokens_per_doc` cuts the documents"
                )
        if self.instruction or self.chat_template_kwargs:
            raise InvalidRequestError("this model takes no `instruction` or `chat_template_kwargs`")
        most, side = self.max_tokens_per_doc or self.max_doc_length, self.truncation_side
        return Cut(most or None, (self.truncation_direction or side) in _LEFT)

    def answer(self, ranking: Ranking, model: str) -> CohereAnswer:
        if (self.max_chunks_per_doc or 0) > 1 and any(result.truncated for result in ranking):
            raise InvalidRequestError(
                "a long document is cut, and never scored in chunks; leave `max_chunks_per_doc` out"
            )
        is_raw = self.raw_scores or False in (self.use_activation, self.activation)
        results = [
            CohereResult(index, score, self._returned(index))
            for index, score in _scores(ranking, is_raw)[: self.top_n or None]
        ]
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], ranking.tokens)
        meta = {"tokens": {"input_tokens": ranking.tokens}}
        return CohereAnswer(str(uuid.uuid4()), results, meta, model, usage)

    @staticmethod
    def error(status: HTTPStatus, message: str) -> object:
        """Cohere's clients read `message`, Jina's `detail`, and vLLM's `error`."""
        in_vllm = {"message": message, "type": status.phrase, "code": status.value}
        return {"message": message, "detail": message, "error": in_vllm}

    def _returned(self, index: int) -> dict[str, Any] | None:
        if self.return_documents is False:
            return None
        document = self.documents[index]
        return (document if isinstance(document, dict) else {}) | {"text": as_text(document)}


def _scores(ranking: Ranking, is_raw: bool) -> list[tuple[int, float]]:
    """Logits go by rank too, as scores do, or a caller that sorts by them would undo stage 2."""
    logits = sorted((result.pointwise for result in ranking), reverse=True)
    values = falling(logits).tolist() if is_raw else [result.score for result in ranking]
    return list(zip(ranking.order, map(_short, values), strict=True))


def _short(value: float) -> float:
    """Nine digits keep a float32. OpenSearch cannot take a number of over 18 characters."""
    return float(f"{value:.9g}")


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
