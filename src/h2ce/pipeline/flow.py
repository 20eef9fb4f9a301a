"""The flow of a request, written once: the ensemble is wired from it, and `Pipeline` runs it.

A job is a request's progress: its logits, and the choices made from them. One pass through the flow
takes it as far as its budget allows, so a large job may need several. Whatever concerns the whole
request is decided only when the stage before it is complete, so the budget changes no result.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from h2ce.api.errors import DeadlineExceededError, ModelError
from h2ce.pipeline.arrays import Bools, Floats, Ints
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.copeland import Ranked, rank
from h2ce.pipeline.deadline import Deadline
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pairs import Shortlist, pair_count
from h2ce.pipeline.sequences import Sequences, Tokenized

_NO_LOGITS = np.empty(0, np.float32)
_BEFORE = {stage: list(Stage)[:place] for place, stage in enumerate(Stage)}


class Budget(NamedTuple):
    """The work that one pass may do: a job up to `whole` at once, and a larger in pieces.

    Work is counted in stage 1's tokens, of which a token of the screen's is a fraction.
    """

    whole: float = math.inf
    piece: float = math.inf

    def for_job(self, work: float) -> float:
        return self.whole if work <= self.whole else self.piece


@dataclass
class Job:
    layout: Layout
    plan: Plan
    unread: int
    """Candidates that are still to be tokenized."""
    budget: Budget = field(default_factory=Budget)
    deadline: Deadline = field(default_factory=Deadline)
    left: dict[Stage, int] = field(default_factory=dict)
    """Tokens that each stage has yet to be given: an estimate, until its turn comes."""
    expected_size: int = 0
    """All its work, as it looked before any was done."""
    scored: dict[Stage, int] = field(default_factory=dict)
    spent: float = 0
    """Of the budget, in this pass."""
    logits: dict[Stage, Floats] = field(default_factory=dict)
    survived: Bools | None = None
    """Which distinct candidates stage 1 scores: all of them, unless there was a screen."""
    shortlist: Shortlist | None = None
    left_out: Stage | None = None
    """The first stage that would not have ended before the deadline."""
    lacks_position: bool = False
    ranked: Ranked | None = None

    @property
    def is_read(self) -> bool:
        return bool(self.left)

    @property
    def stage(self) -> Stage | None:
        """The first that is not complete."""
        if not self.is_read:
            return self.layout.stages[0]
        return next((stage for stage, tokens in self.left.items() if tokens), None)

    @property
    def work_done(self) -> int:
        return self.layout.work(self.scored)

    @property
    def size(self) -> int:
        """All its work, once all candidates are read."""
        return self.work_done + self.layout.work(self.left)

    def add(self, tokens: Tokenized, earlier: Candidates | None = None) -> Candidates:
        """Take the next of the unread candidates, and return all that have been read."""
        self.unread -= len(tokens.boosts)
        self.lacks_position |= tokens.lacks_position
        candidates = Candidates.of(earlier.tokens.followed_by(tokens) if earlier else tokens)
        if not self.unread:
            counts = sequence_counts(self.layout, self.plan, len(candidates.distinct))
            lengths = {sides: candidates.mean_length(sides) for sides in (1, 2)}
            self.left = {stage: count * lengths[stage.sides] for stage, count in counts.items()}
            self.expected_size = self.size
        return candidates

    def next_batch(
        self, stage: Stage, candidates: Candidates, rows: int | None = None
    ) -> Sequences | None:
        """What the stage scores in this pass, within so many packed rows. Record its logits."""
        if not self.is_read or self.stage in _BEFORE[stage]:
            return None
        members = self._members(stage, candidates)[len(self._logits(stage)) :]
        if self.stage is not stage:
            return None
        lengths, cost = candidates.tokens.lengths(members), self.layout.cost(stage)
        self.left[stage] = tokens = int(lengths.sum())
        # A stage can be left out only if an earlier one has an order to answer with.
        is_optional = self.plan.may_degrade and any(done is not stage for done in self.logits)
        if is_optional and tokens and not self.deadline.allows(tokens, self.work_done):
            self.left, self.left_out, self.shortlist = dict.fromkeys(self.left, 0), stage, None
            return self.next_batch(stage, candidates)
        room = (self.budget.for_job(self.size) - self.spent) / cost
        # A pass that has done nothing takes one, however long, so that every job ends.
        count = max(int(lengths.cumsum().searchsorted(room, "right")), not self.spent)
        if rows is not None:
            count = self.layout.row_shape(stage).fitting(lengths[:count], rows)
        if not (tokens := int(lengths[:count].sum())):
            return None
        self.left[stage] -= tokens
        self.scored[stage] = self.scored.get(stage, 0) + tokens
        self.spent += cost * tokens
        self.deadline.begin_batch()
        return candidates.tokens.spliced(members[:count])

    def record(self, stage: Stage, logits: Floats) -> None:
        if not np.isfinite(logits).all():
            raise ModelError(f"the model's {stage} stage gave a score that is not finite")
        self.deadline.end_batch()
        self.logits[stage] = np.concatenate([self._logits(stage), logits], dtype=np.float32)

    def end_pass(self) -> None:
        """Rank the candidates, if every stage is complete."""
        self.spent = 0
        if self.shortlist is not None and self.stage is None:
            pair_logits, tokens = self._logits(Stage.PAIRWISE), sum(self.scored.values())
            self.ranked = rank(self.shortlist, pair_logits, tokens, self.left_out is not None)
            self.shortlist = self.survived = None

    def _members(self, stage: Stage, candidates: Candidates) -> Ints:
        """The candidate, or the two, in each of the stage's sequences. They are chosen once."""
        if stage is Stage.SCREEN:
            return candidates.distinct[:, None]
        if self.survived is None:
            self.survived = self._survivors(candidates)
        if stage is Stage.POINTWISE:
            return candidates.distinct[self.survived, None]
        self.shortlist = self.shortlist or self._shortlist(candidates, self.survived)
        return self.shortlist.pairs

    def _survivors(self, candidates: Candidates) -> Bools:
        if not (self.plan.screen and Stage.SCREEN in self.logits):
            return np.full(len(candidates.distinct), True)
        estimates = self.logits[Stage.SCREEN] + candidates.tokens.boosts[candidates.distinct]
        return self.plan.screen.survivors(estimates, self.plan.top_k)

    def _shortlist(self, candidates: Candidates, survived: Bools) -> Shortlist:
        logits = np.array(self.logits.get(Stage.SCREEN, np.zeros(len(survived), np.float32)))
        if self.left_out is Stage.POINTWISE:
            survived = np.zeros_like(survived)
        else:
            logits[survived] = self._logits(Stage.POINTWISE)
        logits += candidates.tokens.boosts[candidates.distinct]
        has_stage_2 = Stage.PAIRWISE in self.layout.stages and not self.left_out
        plan = self.plan if has_stage_2 else self.plan._replace(top_k=0)
        return Shortlist.of(candidates, logits, survived, plan, self.layout.anchor)

    def _logits(self, stage: Stage) -> Floats:
        return self.logits.get(stage, _NO_LOGITS)


def sequence_counts(layout: Layout, plan: Plan, candidates: int) -> dict[Stage, int]:
    """What each stage can expect, before any logit is known. It is 0 only if it will have none."""
    screen = plan.screen_for(candidates)
    kept = screen.expected_survivors(candidates, plan.top_k) if screen else candidates
    counts = {
        Stage.SCREEN: candidates if screen else 0,
        Stage.POINTWISE: kept,
        Stage.PAIRWISE: pair_count(candidates, plan.top_k, plan.half_matrix),
    }
    return {stage: counts[stage] for stage in layout.stages}


FIRST_STEP, LAST_STEP = "tokenize", "copeland"


def flow(layout: Layout) -> dict[str, Stage]:
    """Each stage, under the name of the step before its engine, which chooses what it scores."""
    if Stage.SCREEN not in layout.stages:
        return {FIRST_STEP: Stage.POINTWISE, "pairs": Stage.PAIRWISE}
    return {FIRST_STEP: Stage.SCREEN, "survivors": Stage.POINTWISE, "pairs": Stage.PAIRWISE}


@dataclass(frozen=True)
class Pipeline:
    """The flow in one process."""

    layout: Layout
    engines: Mapping[Stage, Callable[[Sequences], Floats]]
    budget: Budget = field(default_factory=Budget)

    def __call__(self, tokens: Tokenized, plan: Plan, deadline: Deadline | None = None) -> Ranked:
        job = Job(self.layout, plan, len(tokens.truncated), self.budget, deadline or Deadline())
        candidates = job.add(tokens)
        while job.ranked is None:
            for stage in flow(self.layout).values():
                if (batch := job.next_batch(stage, candidates)) is not None:
                    job.record(stage, self.engines[stage](batch))
                if time.monotonic() > job.deadline.at:
                    raise DeadlineExceededError("the timeout passed before the request was scored")
            job.end_pass()
        return job.ranked
