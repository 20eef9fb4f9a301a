"""The Triton model that callers see: its tensors, and the words that its errors begin with."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from h2ce.api.errors import UnknownModelError

Tensors = Mapping[str, NDArray[Any]]

FRONT = "rerank"
INFO_MODEL, INFO_PARAMETER, LINEUP_PARAMETER = "tokenize", "model_info", "models"
"""Those parameters of that model's config describe the first model, and all of them by name."""
UNKNOWN_MODEL = "there is no model called"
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
_LONGEST_NAME = 128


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
    "MODEL": Spec("STRING", (1,), optional=True),
    "MAX_TOKENS_PER_CANDIDATE": Spec("INT32", (1,), optional=True),
    "CUT_FROM_START": Spec("BOOL", (1,), optional=True),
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
    "MODEL_ID": Spec("STRING", (1,)),
}


def chosen_model(asked: object, served: Sequence[str]) -> str:
    """A server with one model serves any name, since most clients cannot leave it out."""
    if asked in (None, "") or len(served) == 1:
        return served[0]
    if asked not in served:
        shown = str(asked)[:_LONGEST_NAME]
        raise UnknownModelError(f"{UNKNOWN_MODEL} {shown!r}; there are {', '.join(served)}")
    return str(asked)


def step_prefix(name: str, served: Sequence[str]) -> str:
    """In Triton, the first model's steps are `tokenize` and so on; another's `NAME.tokenize`."""
    return "" if name == served[0] else f"{name}."
