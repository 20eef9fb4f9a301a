"""The Triton model that callers see: its tensors, and the words that its errors begin with."""

import re
from typing import NamedTuple

FRONT = "rerank"
INFO_MODEL, INFO_PARAMETER = "tokenize", "model_info"
"""That parameter of that model's config tells clients what is being served."""
OVERLOADED = "overloaded"
"""Begins a refusal that says nothing against the server's health."""
STOPPING = "the server is stopping; try another"
EXPIRED = "the request's timeout passed before it was scored"
GIVEN_UP = re.compile("is not healthy|health mutex")
"""Triton's own words, as INTERNAL, for a model's process that it has lost."""
PASSING = re.compile(
    "has no available versions|not at ready state|Server (is stopping|not ready)|shared memory pool"
)
"""Its words as it stops, or while another caller's huge message fills its memory."""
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
    "EXACT": Spec("BOOL", (1,), optional=True),
}

RANKED: Specs = {
    "ORDER": Spec("INT32", (ANY,)),
    "SCORE": Spec("FP32", (ANY,)),
    "POINTWISE": Spec("FP32", (ANY,)),
    "TRUNCATED": Spec("BOOL", (ANY,)),
    "COPELAND": Spec("FP32", (ANY,)),
    "PREFERENCES": Spec("FP32", (ANY, ANY)),
    "TOKENS": Spec("INT32", (1,)),
    "STAGE": Spec("INT32", (ANY,)),
    "DEGRADED": Spec("BOOL", (1,)),
}
