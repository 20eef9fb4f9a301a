"""What each stage learns from one labelled request."""

from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.records import blamed_on
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.sequences import Sequences, Template, Tokenized
from h2ce.pipeline.tokenize import RequestTokenizer

SAMPLED_OF_EACH_CLASS = 16
DRAWN_FOR_PAIRS = 4


class Labelled(NamedTuple):
    tokens: Tokenized
    labels: Floats
    """Divided by the highest label in the file, so binary labels stay 0 and 1."""

    @property
    def has_positive(self) -> bool:
        return bool(self.labels.any())

    @property
    def has_order(self) -> bool:
        return bool((self.labels != self.labels[:1]).any())


class Examples(NamedTuple):
    """From one request."""

    sequences: Sequences
    targets: Floats
    tied_pairs: int = 0
    """Drawn and left out, since equal labels state no order."""


Sampler = Callable[[Labelled, np.random.Generator], Examples]


def read_tokenized(path: Path, tokenizer: RequestTokenizer) -> list[Labelled]:
    requests = []
    for each in read_labelled(path):
        with blamed_on(each.where):
            tokens = tokenizer(each.request.encoded())
        requests.append((tokens, np.array(each.labels, np.float64)))
    highest = max((labels.max(initial=0) for _, labels in requests), default=0)
    if highest == 0:
        raise InvalidRequestError(f"{path} has no candidate with a label above 0")
    return [Labelled(tokens, (labels / highest).astype(np.float32)) for tokens, labels in requests]


def pointwise_examples(request: Labelled, random: np.random.Generator) -> Examples:
    classes = np.flatnonzero(request.labels > 0), np.flatnonzero(request.labels == 0)
    chosen = np.concatenate([random.permutation(c)[:SAMPLED_OF_EACH_CLASS] for c in classes])
    return Examples(request.tokens.sequences.take(chosen), request.labels[chosen])


def pairwise_examples(
    request: Labelled, shortlist: Ints, template: Template, random: np.random.Generator
) -> Examples:
    """The ordered pairs of four of the candidates that stage 1 lets through."""
    tokens, labels = request
    drawn = list(permutations(random.permutation(shortlist)[:DRAWN_FOR_PAIRS], 2))
    pairs = np.array([(a, b) for a, b in drawn if labels[a] != labels[b]], np.int32).reshape(-1, 2)
    return Examples(
        tokens.pairs(template, pairs),
        (labels[pairs[:, 0]] > labels[pairs[:, 1]]).astype(np.float32),
        tied_pairs=len(drawn) - len(pairs),
    )
