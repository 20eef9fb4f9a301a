"""What each stage learns from one labelled request."""

import math
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2ce.arrays import Floats, Ints
from h2ce.errors import InvalidRequestError
from h2ce.json_files import Request, read_records
from h2ce.limits import DEFAULT_TOP_K
from h2ce.stages.sequences import Sequences, Template, Tokenized, splice
from h2ce.stages.tokenize import RequestTokenizer

SAMPLED_OF_EACH_CLASS = 16
DRAWN_FOR_PAIRS = 4


class Labelled(NamedTuple):
    tokens: Tokenized
    labels: Floats
    """Divided by the highest label in the file, so binary labels stay 0 and 1."""


class Examples(NamedTuple):
    sequences: Sequences
    targets: Floats


Sampler = Callable[[int, np.random.Generator], Examples]
"""Draws examples from the request with the given index."""


def read_labelled(path: Path, tokenizer: RequestTokenizer) -> list[Labelled]:
    requests = []
    for where, request in read_records(path, Request):
        try:
            labels = [_label(index, each) for index, each in enumerate(request.candidates)]
            if labels:
                requests.append(
                    Labelled(tokenizer(request.encoded()), np.array(labels, np.float32))
                )
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{where}: {error}") from None
    highest = max((request.labels.max() for request in requests), default=0)
    if highest == 0:
        raise InvalidRequestError(f"{path} has no candidate with a label above 0 to learn from")
    return [request._replace(labels=request.labels / highest) for request in requests]


def pointwise_examples(request: Labelled, random: np.random.Generator) -> Examples:
    classes = np.flatnonzero(request.labels > 0), np.flatnonzero(request.labels == 0)
    chosen = np.concatenate([random.permutation(c)[:SAMPLED_OF_EACH_CLASS] for c in classes])
    return Examples(request.tokens.sequences.take(chosen), request.labels[chosen])


def pairwise_examples(
    request: Labelled, stage_1_order: Ints, template: Template, random: np.random.Generator
) -> Examples:
    """The ordered pairs of four of stage 1's top ten. Equal labels state no order: left out."""
    tokens, labels = request
    drawn = random.permutation(stage_1_order[:DEFAULT_TOP_K])[:DRAWN_FOR_PAIRS]
    unequal = [(a, b) for a, b in permutations(drawn, 2) if labels[a] != labels[b]]
    pairs = np.array(unequal, np.int32).reshape(-1, 2)
    return Examples(
        splice(template, tokens.pair_query, len(tokens.pair_query), tokens.pair_sides, pairs),
        (labels[pairs[:, 0]] > labels[pairs[:, 1]]).astype(np.float32),
    )


def _label(index: int, candidate: object) -> float:
    label = candidate.get("label") if isinstance(candidate, dict) else None
    try:
        if label is not None and 0 <= float(label) < math.inf:
            return float(label)
    except (TypeError, ValueError):
        pass
    raise InvalidRequestError(f"candidate {index}: training needs a `label` of 0 or more")
