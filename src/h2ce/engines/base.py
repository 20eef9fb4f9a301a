"""What every engine is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from h2ce.api.target import DeviceKind
from h2ce.pipeline.arrays import Floats, Ints, chunks_by_length
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.pack import Rows, unpack
from h2ce.pipeline.sequences import Sequences

CHUNK_TOKENS: dict[DeviceKind, int] = {"cpu": 512, "cuda": 16384}
"""Engines work through a batch in chunks, so memory stays flat. A CPU's should fit its cache."""


class Engine(Protocol):
    """Safe to call from several threads."""

    def __call__(self, rows: Rows) -> Floats:
        """One logit for each slot, as [rows, slots]. An empty slot's means nothing."""


class UnpackingEngine(ABC):
    """Takes rows apart, so that no time goes on their padding."""

    def __call__(self, rows: Rows) -> Floats:
        sequences, slots = unpack(rows)
        logits = no_logits(rows)
        logits.put(slots, self.score(sequences))
        return logits

    @abstractmethod
    def score(self, sequences: Sequences) -> Floats: ...


class GridEngine(UnpackingEngine):
    """Scores flat tokens, padded inside attention alone, which on a CPU beats any other layout."""

    chunk_tokens = CHUNK_TOKENS["cpu"]
    width_step: int | None = None
    """If set, a sequence is padded to a multiple of it, whatever its neighbours' lengths.

    Its arithmetic is then the same to the bit in any batch. 8 bits need that, since a change in
    the last digit can move a value to the next code, and a logit by 0.05.
    """

    def score(self, sequences: Sequences) -> Floats:
        logits = np.empty(len(sequences.lengths), np.float32)
        chunks = self._chunks(sequences.lengths)
        batches = (GridBatch.of(sequences.take(chunk), width) for chunk, width in chunks)
        for (chunk, _), own in zip(chunks, self.score_chunks(batches), strict=True):
            logits[chunk] = own
        return logits

    def _chunks(self, lengths: Ints) -> list[tuple[Ints, int | None]]:
        if self.width_step is None:
            return [(chunk, None) for chunk in chunks_by_length(lengths, self.chunk_tokens)]
        widths = -(-lengths // self.width_step) * self.width_step
        return [
            (chunk, width)
            for width in np.unique(widths).tolist()
            for chunk in chunks_by_length(widths * (widths == width), self.chunk_tokens)
        ]

    @abstractmethod
    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]: ...


def no_logits(rows: Rows) -> Floats:
    """Also the engine of a second stage that a model lacks, which is only ever sent padding."""
    return np.zeros(rows.cls_offsets.shape, np.float32)
