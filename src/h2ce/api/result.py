"""What `rerank` returns, from a server or in process."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

import numpy as np

from h2ce.api.contract import Tensors

_RECORDS = dict, Mapping  # The test for the first is much quicker.
_HASH_DIGITS = 12


def model_id(name: str, digest: str) -> str:
    return f"{name}@{digest[:_HASH_DIGITS]}"


def model_id_tensor(id: str) -> Tensors:
    return {"MODEL_ID": np.array([id.encode(errors="replace")], object)}


@dataclass(frozen=True, slots=True)
class Result:
    index: int
    """The candidate's place in the request."""
    id: Any
    """The candidate's own `id`, or None."""
    score: float
    """In (0, 1] and strictly falling, so sorting by it gives the ranking back."""
    pointwise: float
    """The stage-1 logit, or at `stage` 0 the screen's estimate, with the candidate's boost.

    An estimate is capped below the logits of the first five results.
    """
    copeland: float | None
    """Net wins over the others that stage 2 compared, or None if it did not see this one."""
    truncated: bool
    """Whether the token limit cut the candidate or the query."""
    stage: int
    """The last that scored the candidate: 0 for the screen, 1 or 2."""


@dataclass(frozen=True)
class Ranking(Sequence[Result]):
    """One result for each candidate, or for the `top_n`, best first."""

    results: tuple[Result, ...]
    preferences: tuple[tuple[float, ...], ...]
    """`[i][j]` is stage 2's probability that result i belongs before result j."""
    tokens: int
    """How many the model read, in all its stages."""
    degraded: bool = False
    """Whether a stage was left out, to answer within the caller's timeout.

    The first result's `stage` is then 1 if that was stage 2 alone, and 0 if it was stage 1 too.
    """
    model: str = ""
    """The name of the model that answered, then `@` and a short hash of its weights."""

    @classmethod
    def from_tensors(
        cls, tensors: Tensors, candidates: Sequence[object], top_n: int | None = None
    ) -> Self:
        order, copeland = tensors["ORDER"][:top_n].tolist(), tensors["COPELAND"].tolist()
        ranked = map(candidates.__getitem__, order)
        results = map(
            Result,
            order,
            [each.get("id") if isinstance(each, _RECORDS) else None for each in ranked],
            tensors["SCORE"].tolist(),
            tensors["POINTWISE"].tolist(),
            copeland + [None] * (len(order) - len(copeland)),
            tensors["TRUNCATED"].tolist(),
            tensors["STAGE"].tolist(),
        )
        preferences = tuple(map(tuple, tensors["PREFERENCES"][:top_n, :top_n].tolist()))
        tokens, degraded, model = (tensors[n].item() for n in ("TOKENS", "DEGRADED", "MODEL_ID"))
        return cls(tuple(results), preferences, tokens, degraded, model.decode())

    @property
    def order(self) -> list[int]:
        """Indices into the request's candidates, best first."""
        return [result.index for result in self.results]

    @property
    def stage_1_order(self) -> list[int]:
        """The same candidates, as they stood before stage 2."""
        return [each.index for each in sorted(self, key=lambda one: (-one.pointwise, one.index))]

    @overload
    def __getitem__(self, rank: int) -> Result: ...
    @overload
    def __getitem__(self, rank: slice) -> Sequence[Result]: ...
    def __getitem__(self, rank: int | slice) -> Result | Sequence[Result]:
        return self.results[rank]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)
