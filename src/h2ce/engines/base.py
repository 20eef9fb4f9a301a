"""What every engine is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from h2ce.api.target import DeviceKind
from h2ce.pipeline.arrays import Floats, Ints, chunks_by_length, equal_chunks
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.pack import Rows, RowShape, pack
from h2ce.pipeline.sequences import Sequences

CHUNK_TOKENS: dict[DeviceKind, int] = {"cpu": 512, "cuda": 16384}
"""Engines work through a batch in chunks, so memory stays flat. A CPU's should fit its cache."""
_LEAST_PART_OF_A_CHUNK = 8
"""A batch of under an eighth of a chunk takes longer to share out than to score."""


class Engine(Protocol):
    """Safe to call from several threads."""

    def __call__(self, sequences: Sequences) -> Floats:
        """One logit for each."""


class RowEngine(ABC):
    """Runs a graph or a plan that reads packed rows, as Triton's native backends do."""

    shape: RowShape

    def __call__(self, sequences: Sequences) -> Floats:
        rows, slots = pack(sequences, self.shape)
        logits = np.zeros(rows.cls_offsets.shape, np.float32)
        self.score_rows(rows, logits)
        return logits.take(slots)

    @abstractmethod
    def score_rows(self, rows: Rows, logits: Floats) -> None:
        """Fill in `logits`, which is [rows, slots]."""


class GridEngine(ABC):
    """Scores flat tokens, padded inside attention alone, which on a CPU beats any other layout."""

    chunk_tokens = CHUNK_TOKENS["cpu"]
    streams = 1
    """How many chunks it scores at once."""
    width_step: int | None = None
    """If set, a sequence is padded to a multiple of it, whatever its neighbours' lengths.

    Its arithmetic is then the same to the bit in any batch. 8 bits need that, since a change in
    the last digit can move a value to the next code, and a logit by 0.05.
    """

    def __call__(self, sequences: Sequences) -> Floats:
        logits = np.empty(len(sequences.lengths), np.float32)
        chunks = self._chunks(sequences.lengths)
        batches = (GridBatch.of(sequences.take(chunk), width) for chunk, width in chunks)
        for (chunk, _), own in zip(chunks, self.score_chunks(batches), strict=True):
            logits[chunk] = own
        return logits

    def _chunks(self, lengths: Ints) -> list[tuple[Ints, int | None]]:
        """A cascade's batches are small, and must still give every stream its share."""
        tokens = int(lengths.sum())
        if self.width_step is not None:
            widths = -(-lengths // self.width_step) * self.width_step
            most = min(self.chunk_tokens, int(widths.sum()) // self.streams)
            return [
                (chunk, width)
                for width in np.unique(widths).tolist()
                for chunk in chunks_by_length(widths * (widths == width), most)
            ]
        if tokens * _LEAST_PART_OF_A_CHUNK <= self.chunk_tokens:
            return [(np.arange(len(lengths)), None)] if tokens else []
        if self.streams > 1 and tokens <= self.streams * self.chunk_tokens:
            return [(chunk, None) for chunk in equal_chunks(lengths, self.streams)]
        return [(chunk, None) for chunk in chunks_by_length(lengths, self.chunk_tokens)]

    @abstractmethod
    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]: ...
