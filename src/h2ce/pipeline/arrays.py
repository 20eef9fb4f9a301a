"""Array types, their names as tensors, and runs of unequal length that lie end to end."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from h2ce.api.contract import Tensors

Bools = NDArray[np.bool_]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
"""Arrays under their Triton names."""


def run_starts(lengths: Ints) -> Ints:
    """[2, 3, 1] gives [0, 2, 5]."""
    return lengths.cumsum() - lengths


def run_offsets(lengths: Ints) -> Ints:
    """Each element's place in its own run: [2, 3] gives [0, 1, 0, 1, 2]."""
    return run_indices(np.zeros_like(lengths), lengths)


def run_indices(starts: Ints, lengths: Ints) -> Ints:
    """The indices that runs cover: starts [7, 0] and lengths [2, 3] give [7, 8, 0, 1, 2]."""
    shifts = (starts - run_starts(lengths)).repeat(lengths)
    return shifts + np.arange(len(shifts))


def chunks_by_length(lengths: Ints, max_tokens: int) -> Iterator[Ints]:
    """Group the runs that are not empty, so that each group, padded, stays in `max_tokens`."""
    longest_first = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(longest_first):
        count = max(1, max_tokens // int(lengths[longest_first[0]]))
        yield longest_first[:count]
        longest_first = longest_first[count:]


def equal_chunks(lengths: Ints, count: int) -> list[Ints]:
    """At most so many groups, each of similar lengths, and all of nearly the same sum."""
    longest_first = np.argsort(-lengths, kind="stable")
    middles = np.cumsum(lengths[longest_first]) - lengths[longest_first] / 2
    groups = middles * count // lengths.sum()
    return [longest_first[groups == group] for group in np.unique(groups)]


def falling(logits: ArrayLike) -> Floats:
    """Each logit, lowered just enough to be below the one before it, also as a float32."""
    exact = np.asarray(logits, np.float64)
    steps = 4.0 * np.spacing(np.float32(np.abs(exact).max(initial=1))) * np.arange(len(exact))
    lowered: Floats = (np.minimum.accumulate(exact + steps) - steps).astype(np.float32)
    return lowered


def as_tensors(record: NamedTuple, prefix: str = "") -> Tensors:
    """A tensor's name is its field's, in capitals."""
    return {prefix + field.upper(): array for field, array in record._asdict().items()}


def from_tensors[Record: NamedTuple](
    kind: type[Record], tensors: Tensors, prefix: str = ""
) -> Record:
    return kind._make(tensors[prefix + field.upper()] for field in kind._fields)
