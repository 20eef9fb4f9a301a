"""What every engine is."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from h2ce.arrays import Floats
from h2ce.stages.grid import GridBatch
from h2ce.stages.pack import Rows, unpack
from h2ce.stages.sequences import Sequences


class Engine(Protocol):
    """Safe to call from several threads."""

    def __call__(self, rows: Rows) -> Floats:
        """One logit for each slot, as [rows, slots]. An empty slot's means nothing."""


class UnpackingEngine(ABC):
    """Takes rows apart and scores flat tokens, which on a CPU beats any padded layout."""

    # Small chunks stay in the processor's cache, and keep memory flat however large the batch.
    chunk_tokens = 512

    def __call__(self, rows: Rows) -> Floats:
        sequences, slots = unpack(rows)
        logits = np.zeros(rows.cls_offsets.shape, np.float32)
        logits.flat[slots] = self.score(sequences)
        return logits

    def score(self, sequences: Sequences) -> Floats:
        logits = np.empty(len(sequences.lengths), np.float32)
        for chunk in sequences.chunks(self.chunk_tokens):
            logits[chunk] = self.score_chunk(GridBatch.of(sequences.take(chunk)))
        return logits

    @abstractmethod
    def score_chunk(self, batch: GridBatch) -> Floats: ...


def absent_stage(rows: Rows) -> Floats:
    """The second stage of a model that has none. It is only ever sent padding."""
    return np.zeros(rows.cls_offsets.shape, np.float32)
