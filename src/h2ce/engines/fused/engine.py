"""Flat tokens through a CUDA graph that holds its own copies, so that a batch is one launch."""

import copy
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from h2ce.api.errors import ModelError
from h2ce.engines.base import CHUNK_TOKENS
from h2ce.engines.fused.kernels import ALIGNMENT
from h2ce.engines.fused.layers import FlatAttention, fused
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats, run_offsets
from h2ce.pipeline.pack import TOKENS_FOR_A_SLOT, RowShape
from h2ce.pipeline.sequences import TOKEN_TYPES, Sequences

_TILE_TOKENS, _SIZES_IN_A_DOUBLING = 128, 32


class FusedEngine:
    """A graph has fixed shapes, so a batch takes the smallest of several that has room for it.

    All of them read the same pinned buffers, which are filled anew for every call.
    """

    def __init__(
        self,
        scorer: Scorer,
        shape: RowShape,
        device: torch.device,
        chunk_tokens: int = CHUNK_TOKENS["cuda"],
    ) -> None:
        sizes = scorer.encoder.shape
        if sizes.width % ALIGNMENT or sizes.feed_forward % ALIGNMENT:
            raise ModelError(
                f"the torch engine needs a width and a feed-forward that are multiples of "
                f"{ALIGNMENT}; use another engine for this model, or --precision fp32"
            )
        self._shape, self._device, self._vocabulary = shape, device, sizes.vocabulary
        self._runtime = torch.get_device_module(device)
        with torch.no_grad():
            self._encoder = fused(scorer.encoder, device)
        self._head = copy.deepcopy(scorer.head).to(device)
        self._rooms = list(_rooms(max(chunk_tokens, shape.width)))
        self._lock = threading.Lock()  # The graphs share these buffers, and their own memory.

        room, slots = self._rooms[-1], self._slots(self._rooms[-1])
        pinned = partial(torch.zeros, pin_memory=device.type == "cuda")
        self._integers = pinned(3 * room + slots + 1, dtype=torch.int32)
        self._numbers = pinned(slots, shape.sides, shape.channels, 2)
        self._logits = pinned(slots)
        self._aside = self._runtime.Stream(device)
        self._runs = self._capture() if device.type == "cuda" else {}

    def __call__(self, sequences: Sequences) -> Floats:
        self._check(sequences)
        logits = np.empty(len(sequences.lengths), np.float32)
        if 0 < self._needed(sequences) <= self._rooms[-1]:
            self._score_chunk(sequences, logits)
            return logits
        ends, first = np.cumsum(sequences.lengths), 0
        while first < len(logits):
            last_end = ends[first] - sequences.lengths[first] + self._rooms[-1]
            stop = min(int(np.searchsorted(ends, last_end, "right")), first + len(self._logits))
            self._score_chunk(sequences.between(first, stop), logits[first:stop])
            first = stop
        return logits

    def _check(self, sequences: Sequences) -> None:
        """One index out of range would break the GPU's context for every later request."""
        limits = (
            (sequences.token_ids, self._vocabulary),
            (sequences.token_types, TOKEN_TYPES),
            (sequences.lengths, self._shape.width + 1),
        )
        if any(values.min(initial=0) < 0 or values.max(initial=0) >= top for values, top in limits):
            raise ValueError("a token's id, type or position is out of range")
        if sequences.lengths.sum() != len(sequences.token_ids):
            raise ValueError("the sequences' lengths do not add up to their tokens")

    def _slots(self, room: int) -> int:
        return room // (TOKENS_FOR_A_SLOT * self._shape.sides)

    def _needed(self, sequences: Sequences) -> int:
        for_slots = len(sequences.lengths) * TOKENS_FOR_A_SLOT * self._shape.sides
        return max(len(sequences.token_ids), for_slots)

    def _score_chunk(self, chunk: Sequences, logits: Floats) -> None:
        tokens, count = len(chunk.token_ids), len(logits)
        room = self._rooms[bisect_left(self._rooms, self._needed(chunk))]
        with self._lock:
            integers = self._integers.numpy()
            by_token, borders = integers[: 3 * room].reshape(3, room), integers[3 * room :]
            by_token[0, :tokens], by_token[1, :tokens] = chunk.token_ids, chunk.token_types
            by_token[2, :tokens] = run_offsets(chunk.lengths)
            by_token[:, tokens:] = 0
            borders[0], borders[1 : count + 1] = 0, chunk.lengths.cumsum()
            borders[count + 1 : self._slots(room) + 1] = tokens
            self._numbers.numpy()[:count] = chunk.numbers
            self._runs.get(room, partial(self._forward, room))()
            logits[:] = self._logits.numpy()[:count]

    @torch.no_grad()
    def _forward(self, room: int) -> None:
        """From the pinned inputs to the pinned logits, so that a graph holds the copies too."""
        slots, main = self._slots(room), self._runtime.current_stream(self._device)
        self._aside.wait_stream(main)
        with self._runtime.stream(self._aside):  # The numbers' tiny kernels run beside the text's.
            latents = self._head.latents(self._numbers[:slots].to(self._device, non_blocking=True))
        integers = self._integers[: 3 * room + slots + 1].to(self._device, non_blocking=True)
        tokens, borders = integers[: 3 * room].view(3, room), integers[3 * room :]
        pooled = self._encoder(*tokens, FlatAttention(borders, min(room, self._shape.width)))
        main.wait_stream(self._aside)
        self._logits[:slots].copy_(self._head.from_latents(pooled, latents), non_blocking=True)

    def _capture(self) -> dict[int, Callable[[], None]]:
        stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        pool = torch.cuda.graph_pool_handle()

        def replay(graph: torch.cuda.CUDAGraph) -> None:
            with torch.cuda.stream(stream):
                graph.replay()
            stream.synchronize()

        runs: dict[int, Callable[[], None]] = {}
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()  # The weights were copied on another stream.
            for room in reversed(self._rooms):  # The rest reuse the largest one's memory.
                with torch.cuda.stream(stream):
                    self._forward(room)  # Kernels compile, and libraries start, outside a capture.
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    self._forward(room)
                runs[room] = partial(replay, graph)
        return runs


def _rooms(most_tokens: int) -> Iterator[int]:
    """In tokens. A batch leaves less than a tile of its graph empty, or a 32nd of it."""
    room = 0
    while room < most_tokens:
        room += max(_TILE_TOKENS, 2 ** (room // _SIZES_IN_A_DOUBLING).bit_length() // 2)
        yield room
