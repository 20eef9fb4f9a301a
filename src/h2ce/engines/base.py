"""What every engine is."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from h2ce.arrays import Floats, chunks_by_length
from h2ce.stages.grid import GridBatch
from h2ce.stages.pack import Rows, unpack
from h2ce.stages.sequences import Sequences
from h2ce.target import DeviceKind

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

    def score(self, sequences: Sequences) -> Floats:
        logits = np.empty(len(sequences.lengths), np.float32)
        for chunk in chunks_by_length(sequences.lengths, self.chunk_tokens):
            logits[chunk] = self.score_chunk(GridBatch.of(sequences.take(chunk)))
        return logits

    @abstractmethod
    def score_chunk(self, batch: GridBatch) -> Floats: ...


def no_logits(rows: Rows) -> Floats:
    """Also the engine of a second stage that a model lacks, which is only ever sent padding."""
    return np.zeros(rows.cls_offsets.shape, np.float32)
