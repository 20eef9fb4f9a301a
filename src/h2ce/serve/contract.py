"""The tensors that the ensemble and its five models take and give."""

from typing import NamedTuple

from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pack import LOGITS

ENSEMBLE = "rerank"
FIRST_STEP, MODEL_INFO = "tokenize", "model_info"
"""A parameter in that step's config tells clients what is being served."""
OVERLOADED = "overloaded"
"""Begins the message of a refusal that says nothing against the server's health."""
ANY = -1


class Spec(NamedTuple):
    type: str
    dims: tuple[int, ...]
    optional: bool = False


Specs = dict[str, Spec]

REQUEST: Specs = {
    "QUERY": Spec("STRING", (1,)),
    "CANDIDATES": Spec("STRING", (ANY,)),
    "POSITION": Spec("FP64", (2,), optional=True),
    "TOP_K": Spec("INT32", (1,), optional=True),
    "HALF_MATRIX": Spec("BOOL", (1,), optional=True),
}

RANKED: Specs = {
    "ORDER": Spec("INT32", (ANY,)),
    "SCORE": Spec("FP32", (ANY,)),
    "POINTWISE": Spec("FP32", (ANY,)),
    "TRUNCATED": Spec("BOOL", (ANY,)),
    "COPELAND": Spec("FP32", (ANY,)),
    "PREFERENCES": Spec("FP32", (ANY, ANY)),
    "TOKENS": Spec("INT32", (1,)),
}

CANDIDATE_PREFIX = "CANDIDATE_"
CANDIDATE_TICKET = "CANDIDATE_TICKET"
"""The request's number in the backlog."""
CANDIDATES: Specs = {
    CANDIDATE_TICKET: Spec("INT64", (1,)),
    "CANDIDATE_SLOTS": Spec("INT32", (ANY,)),
    "CANDIDATE_TRUNCATED": Spec("BOOL", (ANY,)),
    "CANDIDATE_PAIR_TRUNCATED": Spec("BOOL", (ANY,)),
    "CANDIDATE_QUERY_IDS": Spec("INT32", (ANY,)),
    "CANDIDATE_SIDE_IDS": Spec("INT32", (ANY,)),
    "CANDIDATE_SIDE_LENGTHS": Spec("INT32", (ANY,)),
    "CANDIDATE_SIDE_NUMBERS": Spec("FP32", (ANY, ANY, 2)),
    "CANDIDATE_TOP_K": Spec("INT32", (1,)),
    "CANDIDATE_HALF_MATRIX": Spec("BOOL", (1,)),
    "CANDIDATE_TOKENS": Spec("INT32", (1,)),
}

SHORTLIST_PREFIX = "SHORTLIST_"
SHORTLIST_TICKET = "SHORTLIST_TICKET"
SHORTLIST: Specs = {
    SHORTLIST_TICKET: Spec("INT64", (1,)),
    "SHORTLIST_ORDER": Spec("INT32", (ANY,)),
    "SHORTLIST_LOGITS": Spec("FP32", (ANY,)),
    "SHORTLIST_TRUNCATED": Spec("BOOL", (ANY,)),
    "SHORTLIST_PAIR_SLOTS": Spec("INT32", (ANY, ANY)),
    "SHORTLIST_TOKENS": Spec("INT32", (1,)),
}


def rows(layout: Layout, stage: Stage) -> Specs:
    return {
        name: Spec("FP32" if array.dtype.kind == "f" else "INT32", (ANY, *array.shape[1:]))
        for name, array in as_tensors(layout.row_shape(stage).padding(0)).items()
    }


def logits(layout: Layout, stage: Stage) -> Specs:
    return {LOGITS: Spec("FP32", (ANY, layout.row_shape(stage).slots))}
