"""The cascade: who survives the screen, who contends in stage 2, and what a request gets of it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.pipeline.arrays import Bools, Floats, falling

FEWEST_SURVIVORS, FEWEST_LEADERS = 12, 5
_SPARE_SURVIVORS = 2
"""Beyond the top K. With none, a survivor that stage 1 rejects would lead, and cap the dropped."""
_WORTH_SCREENING = 0.75
"""Of stage 1's arithmetic. A smaller saving is not worth the risk of dropping the right answer."""


@dataclass(frozen=True)
class Screen:
    """Its best `share` survive, so a request's size alone decides what it costs."""

    share: float
    cost: float
    """Its arithmetic for a token, as a share of stage 1's."""
    margin: float = 0.0
    usual_share: float = 0.0
    """These two are from version 2 of the stored files, which had no ceiling. Such a screen also
    keeps every candidate within `margin` of its best logit, which comes to about `usual_share`."""

    def expected_survivors(self, candidates: int, top_k: int) -> int:
        usual = math.ceil(self.usual_share * candidates)
        return min(candidates, max(self._places(candidates, top_k), usual))

    def pays(self, candidates: int, top_k: int) -> bool:
        work = self.cost * candidates + self._places(candidates, top_k)
        return work <= _WORTH_SCREENING * candidates

    def survivors(self, estimates: Floats, top_k: int) -> Bools:
        close = int(np.count_nonzero(estimates > estimates.max() - self.margin))
        count = max(close, self._places(len(estimates), top_k))
        return np.argsort(np.argsort(-estimates, kind="stable")) < count

    def _places(self, candidates: int, top_k: int) -> int:
        by_share = math.ceil(round(self.share * candidates, 6))
        return max(FEWEST_SURVIVORS, top_k + _SPARE_SURVIVORS, by_share)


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
    margin: float | None = None
    """The contenders'. None stands for the paper's top K."""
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


def capped(logits: Floats, survived: Bools, compared: int) -> Floats:
    """The logits, with the screen's estimates held in their order below the last leader's.

    The leaders are the best few survivors, or all that stage 2 compares. A ceiling at the last
    survivor would let one that stage 1 rejects take every dropped candidate's score down with it.
    """
    leaders = np.sort(logits[survived])[-max(FEWEST_LEADERS, compared) :]
    order = np.argsort(-logits, kind="stable")
    dropped, last_leader, merged = order[~survived[order]], leaders[:1], logits.copy()
    merged[dropped] = falling(np.append(last_leader, logits[dropped]))[len(last_leader) :]
    return merged
