"""Attention is the only part of the encoder that needs to know where a sequence ends."""

from typing import Protocol

from torch import Tensor
from torch.nn import functional

MASKED = -1e4
"""Added to a hidden key's score: enough to zero its weight, and finite in FP16."""


class Attention(Protocol):
    """Queries, keys and values are [tokens, heads, head width]."""

    def cls_tokens(self, hidden: Tensor) -> Tensor:
        """Pick each sequence's first token."""

    def from_all(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend with a query for every token."""

    def from_cls(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend with a query for each sequence."""


class GridAttention:
    """Pads sequences into a grid for attention alone, so the matrix products see no padding.

    See `h2ce.stages.grid` for the three arguments.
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
        return functional.scaled_dot_product_attention(
            query, self._to_grid(key), self._to_grid(value), self._mask.to(query.dtype)
        )

    def _to_grid(self, tokens: Tensor) -> Tensor:
        padded = tokens.index_select(0, self._grid.flatten())
        return padded.view(*self._grid.shape, *tokens.shape[1:]).transpose(1, 2)
