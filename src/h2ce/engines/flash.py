"""The torch engine in FP16 on a GPU: flash attention over flat tokens, replayed as CUDA graphs."""

import copy
import threading
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from h2ce.api.errors import ModelError
from h2ce.engines.base import CHUNK_TOKENS
from h2ce.models.attention import FlashAttention
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats, Ints, run_offsets
from h2ce.pipeline.pack import RowShape
from h2ce.pipeline.sequences import TOKEN_TYPES, Sequences

_ROW_TOKENS, _TOKENS_FOR_A_SLOT = 256, 16
_HEAD_WIDTH_MULTIPLE = 8


class FlashEngine:
    """A CUDA graph has fixed shapes, so there is one for each count of rows, up to a chunk's.

    The graph for n rows has room for their tokens and their slots, but takes the tokens end to end,
    so a batch wastes less than a row. Filler sequences cover the tokens that are left over. These
    rows are the engine's own, and a format with longer ones wastes no more.
    """

    def __init__(
        self,
        scorer: Scorer,
        shape: RowShape,
        device: torch.device,
        dtype: torch.dtype = torch.float16,
        chunk_tokens: int = CHUNK_TOKENS["cuda"],
    ) -> None:
        if scorer.encoder.shape.width % (scorer.encoder.shape.heads * _HEAD_WIDTH_MULTIPLE):
            raise ModelError(
                f"flash attention needs heads whose width is a multiple of {_HEAD_WIDTH_MULTIPLE}; "
                "use another engine for this model, or --precision fp32"
            )
        self._longest, self._device = shape.width, device
        slots = _ROW_TOKENS // (_TOKENS_FOR_A_SLOT * shape.sides)
        self._shape = shape = shape._replace(width=_ROW_TOKENS, slots=slots)
        self._encoder = scorer.encoder.fused(device, dtype)
        self._head = copy.deepcopy(scorer.head).to(device)
        self._max_rows = rows = -(-max(chunk_tokens, self._longest) // shape.width)
        self._lock = threading.Lock()  # All the graphs share these buffers, and their own memory.

        pinned = partial(torch.zeros, pin_memory=device.type == "cuda")
        self._integers = pinned(
            3 * rows * shape.width + self._border_count(rows), dtype=torch.int32
        )
        self._numbers = pinned(rows * shape.slots, shape.sides, shape.channels, 2)
        self._logits = pinned(rows * shape.slots)
        self._runs = self._capture() if device.type == "cuda" else {}

    def __call__(self, sequences: Sequences) -> Floats:
        self._check(sequences)
        logits = np.empty(len(sequences.lengths), np.float32)
        ends, first = np.cumsum(sequences.lengths), 0
        while first < len(logits):
            room = ends[first] - sequences.lengths[first] + self._max_rows * self._shape.width
            stop = min(int(np.searchsorted(ends, room, "right")), first + len(self._logits))
            logits[first:stop] = self._score_chunk(sequences.between(first, stop))
            first = stop
        return logits

    def _check(self, sequences: Sequences) -> None:
        """One index out of range would break the GPU's context for every later request."""
        indices = sequences.token_ids, sequences.token_types
        for values, size in zip(
            indices, (self._encoder.shape.vocabulary, TOKEN_TYPES), strict=True
        ):
            if values.min(initial=0) < 0 or values.max(initial=0) >= size:
                raise ValueError("a token's id or type is out of range")

    def _score_chunk(self, chunk: Sequences) -> Floats:
        count, tokens = len(chunk.lengths), len(chunk.token_ids)
        rows = max(-(-tokens // self._shape.width), -(-count // self._shape.slots))
        with self._lock:
            self._stage(rows, chunk.lengths, chunk.token_ids, chunk.token_types)
            self._numbers.numpy()[:count] = chunk.numbers
            self._runs.get(rows, partial(self._forward, rows))()
            return self._logits.numpy()[:count].copy()

    def _border_count(self, rows: int) -> int:
        return rows * (self._shape.slots + 1) + 1  # A filler for each row is always enough.

    def _stage(self, rows: int, lengths: Ints, ids: Ints, types: Ints) -> None:
        """Lay ids, types, positions and borders end to end, to reach the GPU in one copy."""
        room, buffer = rows * self._shape.width, self._integers.numpy()
        tokens = buffer[: 3 * room].reshape(3, room)
        tokens[:, : len(ids)] = ids, types, run_offsets(lengths)
        tokens[:, len(ids) :] = 0
        spans = np.full(self._border_count(rows), self._shape.width)
        spans[0], spans[1 : len(lengths) + 1] = 0, lengths
        buffer[3 * room : 3 * room + len(spans)] = np.minimum(np.cumsum(spans), room)

    @torch.no_grad()
    def _forward(self, rows: int) -> None:
        """From the pinned inputs to the pinned logits, so that a graph holds the copies too."""
        room, slots = rows * self._shape.width, rows * self._shape.slots
        staged = self._integers[: 3 * room + self._border_count(rows)]
        integers = staged.to(self._device, non_blocking=True)
        numbers = self._numbers[:slots].to(self._device, non_blocking=True)
        tokens, borders = integers[: 3 * room].view(3, room), integers[3 * room :]
        attention = FlashAttention(borders, min(room, max(self._longest, _ROW_TOKENS)))
        cls = self._encoder(*tokens, attention)[:slots]
        self._logits[:slots].copy_(self._head(cls, numbers), non_blocking=True)

    def _capture(self) -> dict[int, Callable[[], None]]:
        stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        pool, nothing = torch.cuda.graph_pool_handle(), np.empty(0, np.int32)

        def replay(graph: torch.cuda.CUDAGraph) -> None:
            with torch.cuda.stream(stream):
                graph.replay()
            stream.synchronize()

        runs: dict[int, Callable[[], None]] = {}
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()  # The weights were copied on another stream.
            for rows in range(self._max_rows, 0, -1):  # Largest first: the rest reuse its memory.
                self._stage(rows, nothing, nothing, nothing)
                with torch.cuda.stream(stream):
                    self._forward(rows)  # Libraries set themselves up outside a capture.
                stream.synchronize()
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    self._forward(rows)
                runs[rows] = partial(replay, graph)
        return runs
