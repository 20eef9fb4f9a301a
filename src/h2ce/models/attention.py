"""Attention is the only part of the encoder that needs to know where a sequence ends."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

MASKED = -1e4
"""Added to a hidden key's score: enough to zero its weight, and finite in FP16."""


class Attention(ABC):
    """Tokens lie flat or in rows. Queries, keys and values end in [heads, head width]."""

    @abstractmethod
    def cls_tokens(self, hidden: Tensor) -> Tensor:
        """Pick each sequence's first token."""

    @abstractmethod
    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, cls_only: bool, reach: int | None
    ) -> Tensor:
        """With a query for every token or for CLS alone, which sees so many tokens to each side."""

    def turned(self, heads: Tensor, turns: Tensor) -> Tensor:
        """Rotary positions. `turns` has each token's cosines, and then its sines."""
        cos, sin = turns.unsqueeze(-2).to(heads.dtype).chunk(2, dim=-1)
        first, second = heads.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class _Masked(Attention):
    """A mask is made once, so that a graph's layers share it."""

    def __init__(self) -> None:
        self._masks: dict[tuple[bool, int | None], Tensor] = {}

    def mask(self, cls_only: bool, reach: int | None) -> Tensor:
        if (cls_only, reach) not in self._masks:
            if reach is None:
                mask = self._borders(cls_only)
            else:
                mask = self.mask(cls_only, None)
                mask = mask + (self._gaps(cls_only).abs() > reach).to(mask.dtype) * MASKED
            self._masks[cls_only, reach] = mask
        return self._masks[cls_only, reach]

    @abstractmethod
    def _borders(self, cls_only: bool) -> Tensor:
        """Hides the keys that are not the sequence's own."""

    @abstractmethod
    def _gaps(self, cls_only: bool) -> Tensor:
        """From each query to each key, in tokens."""


class GridAttention(_Masked):
    """Pads sequences into a grid for attention alone, so the matrix products see no padding.

    See `h2ce.pipeline.grid` for the three arguments.
    """

    def __init__(self, grid: Tensor, visible: Tensor, cells: Tensor) -> None:
        super().__init__()
        self._grid, self._cells = grid, cells
        self._padding = ((1 - visible) * MASKED)[:, None, None, :]

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self._grid[:, 0])

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, cls_only: bool, reach: int | None
    ) -> Tensor:
        query = query.unsqueeze(2) if cls_only else self._to_grid(query)
        key, value = self._to_grid(key), self._to_grid(value)
        mask = self.mask(cls_only, reach).to(query.dtype)
        if query.is_cpu and query.dtype == torch.bfloat16:
            # torch's fused kernel is slow here: it would take half of a training step.
            scores = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
            attended = torch.softmax(scores + mask, dim=-1) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
        if cls_only:
            return attended.squeeze(2)
        return attended.transpose(1, 2).flatten(0, 1).index_select(0, self._cells)

    def _borders(self, cls_only: bool) -> Tensor:
        return self._padding

    def _gaps(self, cls_only: bool) -> Tensor:
        columns = torch.arange(self._grid.shape[1], device=self._grid.device)
        return columns if cls_only else columns[:, None] - columns

    def _to_grid(self, tokens: Tensor) -> Tensor:
        padded = tokens.index_select(0, self._grid.flatten())
        return padded.view(*self._grid.shape, *tokens.shape[1:]).transpose(1, 2)


class RowAttention(_Masked):
    """Attends within packed rows, under a block-diagonal mask.

    It is written out, with an additive mask, because that is the form that TensorRT fuses.
    """

    def __init__(self, segments: Tensor, cls_offsets: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self._segments, self._cls_offsets, self._dtype = segments, cls_offsets.long(), dtype

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.gather(1, self._cls_offsets[:, :, None].expand(-1, -1, hidden.shape[2]))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, cls_only: bool, reach: int | None
    ) -> Tensor:
        # Scaled before the product, which could otherwise pass FP16's largest value.
        scores = (query.transpose(1, 2) * query.shape[3] ** -0.5) @ key.permute(0, 2, 3, 1)
        weights = torch.softmax(scores + self.mask(cls_only, reach), dim=-1)
        return (weights @ value.transpose(1, 2)).transpose(1, 2)

    def _borders(self, cls_only: bool) -> Tensor:
        segments, slots = self._segments, self._cls_offsets.shape[1]
        if cls_only:
            asking = torch.arange(1, slots + 1, dtype=segments.dtype)[:, None]
        else:
            asking = segments[:, None, :, None]
        shown, hidden = (torch.tensor(each, dtype=self._dtype) for each in (0, MASKED))
        return torch.where(asking == segments[:, None, None, :], shown, hidden)

    def _gaps(self, cls_only: bool) -> Tensor:
        columns = torch.arange(self._segments.shape[1])
        return (self._cls_offsets[:, None, :, None] if cls_only else columns[:, None]) - columns
