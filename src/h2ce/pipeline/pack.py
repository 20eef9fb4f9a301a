"""Packed rows, which TensorRT and ONNX Runtime read on a GPU.

Several sequences share a row of fixed width, so only the number of rows varies. That lets Triton
merge the rows of different requests into one batch.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from h2ce.pipeline.arrays import Floats, Ints, run_indices, run_offsets
from h2ce.pipeline.sequences import Sequences

LOGITS = "LOGITS"
TOKENS_FOR_A_SLOT = 16
"""Hardly any query and candidate are shorter, so slots seldom run out."""
MAX_ROWS = 256
"""In one of Triton's batches, and so in a plan, whose memory goes by it."""
USUAL_TOKENS = 6144
"""In either stage of a request of 100 places. GPU engines are tuned and warmed up for it."""


class RowShape(NamedTuple):
    width: int
    slots: int
    """The most sequences in a row."""
    sides: int
    channels: int

    @property
    def usual_rows(self) -> int:
        return min(max(1, USUAL_TOKENS // self.width), MAX_ROWS)

    def fitting(self, lengths: Ints, rows: float) -> int:
        """How many of the first sequences are sure to be packed into that many rows.

        Every row but one is over half full, or else has no slot left.
        """
        shares = np.clip(2 * lengths / self.width, 1 / self.slots, 1)
        return int(np.searchsorted(shares.cumsum(), rows - 1, "right"))

    def padding(self, rows: int) -> "Rows":
        """Rows that hold no sequence."""
        by_token = np.zeros((4, rows, self.width), np.int32)
        cls_offsets = np.zeros((rows, self.slots), np.int32)
        numbers = np.zeros((rows, self.slots, self.sides, self.channels, 2), np.float32)
        return Rows._make([*by_token, cls_offsets, numbers])


class Rows(NamedTuple):
    """They are answered with one logit for each slot, as [rows, slots]."""

    token_ids: Ints
    """[rows, width]"""
    token_types: Ints
    """[rows, width]"""
    positions: Ints
    """[rows, width], from 0 in each sequence"""
    segments: Ints
    """[rows, width]: 1 + the token's slot, or 0 for padding. Tokens attend within a segment."""
    cls_offsets: Ints
    """[rows, slots]"""
    numbers: Floats
    """[rows, slots, sides, channels, 2]"""


def pack(sequences: Sequences, shape: RowShape, sizes: Iterable[int] = ()) -> tuple[Rows, Ints]:
    """Return the rows, and where each sequence's logit will lie in the flattened answer.

    No sequences give one row of padding, because Triton refuses a batch of no rows. Rows of
    padding fill a batch up to the first of the `sizes` that holds it, if any does.
    """
    row, slot, offset = _first_fit(sequences.lengths, shape)
    count = int(row.max(initial=0)) + 1
    rows = shape.padding(next((size for size in sizes if size >= count), count))
    cells = run_indices(row * shape.width + offset, sequences.lengths)
    rows.token_ids.put(cells, sequences.token_ids)
    rows.token_types.put(cells, sequences.token_types)
    rows.positions.put(cells, run_offsets(sequences.lengths))
    rows.segments.put(cells, np.repeat(slot + 1, sequences.lengths))
    rows.cls_offsets[row, slot] = offset
    rows.numbers[row, slot] = sequences.numbers
    return rows, (row * shape.slots + slot).astype(np.int32)


def unpack(rows: Rows) -> tuple[Sequences, Ints]:
    """The inverse of `pack`, with the sequences in the order of their slots."""
    slots = rows.cls_offsets.shape[1]
    if rows.segments.min() < 0 or rows.segments.max() > slots:
        raise ValueError("a segment names a slot outside its row")
    row, column = np.nonzero(rows.segments)
    slot_of_token = row * slots + rows.segments[row, column] - 1
    by_slot = np.argsort(slot_of_token, kind="stable")
    row, column = row[by_slot], column[by_slot]
    used, lengths = np.unique(slot_of_token, return_counts=True)
    numbers = rows.numbers[used // slots, used % slots]
    return (
        Sequences(rows.token_ids[row, column], rows.token_types[row, column], lengths, numbers),
        used,
    )


def _first_fit(lengths: Ints, shape: RowShape) -> Ints:
    """The (row, slot, offset) of each sequence, as [3, sequences]. The longest goes first."""
    if lengths.max(initial=0) > shape.width:
        raise ValueError(f"a sequence of {lengths.max()} tokens is wider than a row")
    longest_first = np.argsort(-lengths, kind="stable")
    placed: list[int] = []
    shortest = int(lengths.min(initial=shape.width))
    open_rows: dict[int, tuple[int, int]] = {}  # row: (next slot, next offset)
    count = 0
    for length in lengths[longest_first].tolist():
        last_start = shape.width - length
        row = next((row for row, (_, end) in open_rows.items() if end <= last_start), count)
        count = max(count, row + 1)
        slot, offset = open_rows.get(row, (0, 0))
        placed += row, slot, offset
        open_rows[row] = slot + 1, offset + length
        if slot + 1 == shape.slots or offset + length + shortest > shape.width:
            del open_rows[row]
    places = np.empty((3, len(lengths)), np.int32)
    places[:, longest_first] = np.reshape(placed, (-1, 3)).T
    return places
