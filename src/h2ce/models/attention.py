"""Attention is the only part of the encoder that needs to know where a sequence ends."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

MASKED = -1e4
"""Added to a hidden key's score: enough to zero its weight, and finite in FP16."""


class Attention(Protocol):
    """Tokens lie flat or in rows. Queries, keys and values end in [heads, head width]."""

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        """Pick each sequence's first token."""

    def from_all(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend with a query for every token."""

    def from_cls(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend with a query for each sequence."""


class GridAttention:
    """Pads sequences into a grid for attention alone, so the matrix products see no padding.

    See `h2ce.pipeline.grid` for the three arguments.
    """

    def __init__(self, grid: Tensor, visible: Tensor, cells: Tensor) -> None:
        self._grid = grid
        self._cells = cells
        self._mask = ((1 - visible) * MASKED)[:, None, None, :]

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.index_select(0, self._grid[:, 0])

    def from_all(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attended = self._attend(self._to_grid(query), key, value)
        return attended.transpose(1, 2).flatten(0, 1).index_select(0, self._cells)

    def from_cls(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._attend(query.unsqueeze(2), key, value).squeeze(2)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        key, value, mask = self._to_grid(key), self._to_grid(value), self._mask.to(query.dtype)
        if query.is_cpu and query.dtype == torch.bfloat16:
            # torch's fused kernel is slow here: it would take half of a training step.
            scores = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
            return torch.softmax(scores + mask, dim=-1) @ value
        return functional.scaled_dot_product_attention(query, key, value, mask)

    def _to_grid(self, tokens: Tensor) -> Tensor:
        padded = tokens.index_select(0, self._grid.flatten())
        return padded.view(*self._grid.shape, *tokens.shape[1:]).transpose(1, 2)


class RowAttention:
    """Attends within packed rows, under a block-diagonal mask.

    It is written out, with an additive mask, because that is the form that TensorRT fuses.
    """

    def __init__(self, segments: Tensor, cls_offsets: Tensor, dtype: torch.dtype) -> None:
        self._cls_offsets = cls_offsets.long()
        shown, hidden = torch.tensor(0, dtype=dtype), torch.tensor(MASKED, dtype=dtype)
        of_key = segments[:, None, None, :]
        of_slot = torch.arange(1, cls_offsets.shape[1] + 1, dtype=segments.dtype)[:, None]
        self._token_mask = torch.where(segments[:, None, :, None] == of_key, shown, hidden)
        self._cls_mask = torch.where(of_slot == of_key, shown, hidden)

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        return hidden.gather(1, self._cls_offsets[:, :, None].expand(-1, -1, hidden.shape[2]))

    def from_all(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._attend(query, key, value, self._token_mask)

    def from_cls(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._attend(query, key, value, self._cls_mask)

    @staticmethod
    def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        # Scaled before the product, which could otherwise pass FP16's largest value.
        scores = (query.transpose(1, 2) * query.shape[3] ** -0.5) @ key.permute(0, 2, 3, 1)
        return (torch.softmax(scores + mask, dim=-1) @ value.transpose(1, 2)).transpose(1, 2)
