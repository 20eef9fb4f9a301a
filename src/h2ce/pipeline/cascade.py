"""The cascade: who survives the screen, who contends in stage 2, and what a request gets of it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.pipeline.arrays import Floats, Ints

FEWEST_SURVIVORS = 12
_WORTH_SCREENING = 0.75
"""Of stage 1's arithmetic. A smaller saving is not worth the risk of dropping the right answer."""


@dataclass(frozen=True)
class Screen:
    """Its best `share` survive, and so does any candidate within `margin` of its best logit.

    So a screen that cannot tell the candidates apart, as for a word it never met, keeps them all.
    """

    share: float
    margin: float
    cost: float
    """Its arithmetic for a token, as a share of stage 1's."""
    usual_share: float = 0.0
    """That survived, of the requests that it was fitted on."""

    def expected_survivors(self, candidates: int, top_k: int) -> int:
        usual = math.ceil(self.usual_share * candidates)
        return min(candidates, max(self._fewest(candidates, top_k), usual))

    def pays(self, candidates: int, top_k: int) -> bool:
        work = self.cost * candidates + self._fewest(candidates, top_k)
        return work <= _WORTH_SCREENING * candidates

    def survivors(self, estimates: Floats, top_k: int) -> Ints:
        """In input order."""
        if not np.isfinite(estimates).all():
            raise ModelError("the screen gave a score that is not finite")
        close = int(np.count_nonzero(estimates >= estimates.max() - self.margin))
        count = max(close, self._fewest(len(estimates), top_k))
        return np.sort(np.argsort(-estimates, kind="stable")[:count])

    def _fewest(self, candidates: int, top_k: int) -> int:
        return max(FEWEST_SURVIVORS, top_k, math.ceil(self.share * candidates))


@dataclass(frozen=True)
class Contenders:
    """Of stage 1's first `count`, those within `margin` of its best logit. Each pair meets once."""

    count: int
    margin: float
    loss: tuple[float, float] | None = None
    """Points of nDCG@5 and of top-1 against the paper's stage 2, if they were fitted."""


@dataclass(frozen=True)
class Cascade:
    contenders: Contenders | None = None
    """With none, stage 2 is the paper's."""
    screen: Screen | None = None


class Plan(NamedTuple):
    """The work that one request gets. With only a K, it is the paper's."""

    top_k: int = DEFAULT_TOP_K
    half_matrix: bool = False
    margin: float = math.inf
    """The contenders'."""
    screen: Screen | None = None
    may_degrade: bool = False

    @classmethod
    def of(
        cls,
        cascade: Cascade | None,
        top_k: int | None = None,
        half_matrix: bool = False,
        exact: bool = False,
    ) -> Self:
        """The caller's choices come first, and the model's cascade decides the rest."""
        papers = cls(DEFAULT_TOP_K if top_k is None else top_k, half_matrix)
        if exact or cascade is None:
            return papers
        if top_k is not None or half_matrix:
            return papers._replace(screen=cascade.screen)
        if (few := cascade.contenders) is None:
            return papers._replace(screen=cascade.screen, may_degrade=True)
        return cls(few.count, True, few.margin, cascade.screen, may_degrade=True)

    def screen_for(self, candidates: int) -> Screen | None:
        return self.screen if self.screen and self.screen.pays(candidates, self.top_k) else None


def with_the_dropped(estimates: Floats, survivors: Ints, logits: Floats) -> Floats:
    """The survivors' logits, and the others' estimates, capped to fall strictly below them all."""
    dropped = np.setdiff1d(np.arange(len(estimates)), survivors, assume_unique=True)
    dropped = dropped[np.argsort(-estimates[dropped], kind="stable")]
    falling = np.concatenate([[logits.min()], estimates[dropped]])
    steps = 4.0 * np.spacing(np.abs(falling).max()) * np.arange(len(falling))
    merged = np.empty_like(estimates)
    merged[survivors] = logits
    merged[dropped] = (np.minimum.accumulate(falling + steps) - steps)[1:]
    return merged
