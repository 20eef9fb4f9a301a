"""What a server, or a reranker in process, says of its model."""

import msgspec

from h2ce.api.target import Precision
from h2ce.pipeline.cascade import Cascade
from h2ce.pipeline.formats.schema import Format


class ModelInfo(msgspec.Struct, frozen=True):
    model: str
    format: Format
    cascade: Cascade | None
    max_tokens: int
    precision: Precision
