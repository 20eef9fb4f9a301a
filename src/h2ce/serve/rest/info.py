"""`GET /info`, in the shape of text-embeddings-inference, which Dify reads to add a model."""

from importlib.metadata import version

from h2ce.api.limits import MAX_CANDIDATES, MAX_QUEUED_REQUESTS
from h2ce.pipeline.model_info import ModelInfo

_TYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def tei_info(name: str, info: ModelInfo, served: list[str]) -> dict[str, object]:
    """Where h2ce has no such setting, the value is what a client may safely assume."""
    model, _, revision = info.model.partition("@")
    return {
        "model_id": model,
        "model_sha": revision or None,
        "model_dtype": _TYPE_NAMES.get(info.precision, info.precision),
        "served_model_name": name,
        "served_models": served,
        "model_type": {"reranker": {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}},
        "max_concurrent_requests": MAX_QUEUED_REQUESTS,
        "max_input_length": info.max_tokens,
        "max_batch_tokens": info.max_tokens * MAX_CANDIDATES,
        "max_batch_requests": None,
        "max_client_batch_size": MAX_CANDIDATES,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": version("h2ce"),
        "sha": None,
        "docker_label": None,
    }
