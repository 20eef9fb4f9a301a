"""The requests of every step, drawn and tokenized as training asks for them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from catalogues import chains, invented, real_catalogues
from presets import kinds_and_needs, read_translations

from h2ce.data.judgements import Judgements
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.sequences import Sequences
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.synthesize.book import KINDS, NEEDS
from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.rules import TOP_LABEL
from h2ce.train.examples import Examples, Labelled

_SHARES = 11, 13, 7, 13, 14, 42
"""Of the real catalogues in their order, and last of the invented one."""
_MOST_TOKENS = 96
"""Attention pads a step's sequences to the longest, so a rare long one would slow them all."""


class Phase(NamedTuple):
    steps: int
    requests: int
    """In a step."""
    candidates: int
    is_for_pairs: bool = False


class Batches:
    """A step's requests are one table of equal rows, unless pairs are to be made of them."""

    def __init__(
        self, phases: Iterable[Phase], tokenizer: RequestTokenizer, places: Path, packages: Path
    ) -> None:
        self._steps = [phase for phase in phases for _ in range(phase.steps)]
        self._tokenizer, self._random = tokenizer, Random()
        self._real = real_catalogues(places)
        self._brands = chains(next(packages.glob("name-suggestion-index-*.tgz")))
        schema = next(packages.glob("openstreetmap-id-tagging-schema-*.tgz"))
        kinds, terms = kinds_and_needs(read_translations(schema))
        # The editor's terms are many and loose, so the phrase book's needs get the larger share.
        terms += [term for term in terms if term.language == "en"]
        self._kinds, self._needs = [*KINDS, *kinds], terms + NEEDS * (2 * len(terms) // len(NEEDS))

    def __iter__(self) -> Iterator[Examples | list[Labelled]]:
        return map(self._batch, range(len(self._steps)))

    def _batch(self, step: int) -> Examples | list[Labelled]:
        self._random.seed(step)
        phase = self._steps[step]
        requests = [self._request(phase.candidates) for _ in range(phase.requests)]
        if phase.is_for_pairs:
            return requests
        labels = np.concatenate([each.judgements.labels for each in requests], dtype=np.float32)
        return Examples(Sequences.concatenate([each.tokens.sequences for each in requests]), labels)

    def _request(self, size: int) -> Labelled:
        while True:
            request = self._random.choices(self._generators, _SHARES)[0].request(size)
            places = request["candidates"]
            tokens = self._tokenizer(EncodedRequest.from_arguments(request["query"], places, None))
            if len(places) == size and tokens.sequences.lengths.max() <= _MOST_TOKENS:
                labels = np.array([place["label"] for place in places]) / TOP_LABEL
                return Labelled(tokens, Judgements(labels, np.ones(size)))

    @cached_property
    def _generators(self) -> list[RequestGenerator]:
        """The invented places are drawn at the first step, from its seed."""
        more = list(invented(self._kinds, list(chain(*self._real)), self._brands, self._random))
        known = self._random, self._kinds, self._needs
        return [RequestGenerator(places, *known) for places in [*self._real, more]]
