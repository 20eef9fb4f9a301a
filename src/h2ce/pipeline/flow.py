"""The flow of a request, written once: the ensemble is wired from it, and `Pipeline` runs it.

A job holds all that has been made of a request so far. One pass through the flow takes it as far as
its budget allows, so a large job is finished in several. Whatever concerns the whole request is
decided only when the stage before it is complete, so the budget changes no result.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from h2ce.api.errors import DeadlineExceededError, ModelError
from h2ce.pipeline.arrays import Bools, Floats
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.copeland import Ranked, rank
from h2ce.pipeline.deadline import Deadline
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pairs import Shortlist, pair_count
from h2ce.pipeline.sequences import Sequences, Tokenized

_NO_LOGITS = np.empty(0, np.float32)


class Budget(NamedTuple):
    """The work that one pass may do: a job up to `whole` at once, and a larger in pieces.

    Work is counted in stage 1's tokens, of which a token of the screen's is a fraction.
    """

    whole: float = math.inf
    piece: float = math.inf
    rows: float = math.inf
    """The most that one stage's batch may take, once it is packed."""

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
    read: Tokenized | None = None
    """The other candidates, for as long as any is unread."""
    candidates: Candidates | None = None
    left: dict[Stage, int] = field(default_factory=dict)
    """Tokens that each stage has yet to be given: an estimate, until its turn comes."""
    expected_size: int = 0
    """All its work, as it looked before any was done."""
    scored: dict[Stage, int] = field(default_factory=dict)
    spent: float = 0
    """Of the budget, in this pass."""
    logits: dict[Stage, Floats] = field(default_factory=dict)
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

    def add(self, tokens: Tokenized) -> None:
        """Take the next of the unread candidates."""
        self.unread -= len(tokens.truncated)
        self.lacks_position |= tokens.lacks_position
        self.read = tokens if self.read is None else Tokenized.concatenate([self.read, tokens])
        if not self.unread:
            self.candidates, self.read = Candidates.of(self.read), None
            counts = sequence_counts(self.layout, self.plan, len(self.candidates.distinct))
            self.left = {
                stage: count * self.candidates.mean_length(self.layout.template, stage.sides)
                for stage, count in counts.items()
            }
            self.expected_size = self.size

    def next_batch(self, step: "Step") -> Sequences | None:
        """What the step's stage scores in this pass. Its logits must then be recorded."""
        stage = step.stage
        if self.candidates is None or self.stage is not stage:
            return None
        sequences, first = step.sequences(self, self.candidates), len(self._logits(stage))
        lengths, cost = sequences.lengths[first:], self.layout.cost(stage)
        self.left[stage] = int(lengths.sum())
        # A stage can be left out only if an earlier one has an order to answer with.
        is_optional = self.plan.may_degrade and any(done is not stage for done in self.logits)
        if (
            is_optional
            and len(lengths)
            and not self.deadline.allows(self.left[stage], self.work_done)
        ):
            self.left, self.left_out = dict.fromkeys(self.left, 0), stage
            return None
        room = (self.budget.for_job(self.size) - self.spent) / cost
        # A pass that has done nothing takes one, however long, so that every job ends.
        count = max(int(np.searchsorted(lengths.cumsum(), room, "right")), not self.spent)
        count = self.layout.row_shape(stage).fitting(lengths[:count], self.budget.rows)
        if not (tokens := int(lengths[:count].sum())):
            return None
        self.left[stage] -= tokens
        self.scored[stage] = self.scored.get(stage, 0) + tokens
        self.spent += cost * tokens
        self.deadline.begin_batch()
        return sequences.between(first, first + count)

    def record(self, stage: Stage, logits: Floats) -> None:
        if not np.isfinite(logits).all():
            raise ModelError(f"the model's {stage} stage gave a score that is not finite")
        self.deadline.end_batch()
        self.logits[stage] = np.concatenate([self._logits(stage), logits], dtype=np.float32)

    def end_pass(self) -> None:
        """Rank the candidates, if every stage is complete."""
        self.spent = 0
        if (candidates := self.candidates) is not None and self.stage is None:
            self.ranked = rank(
                self.shortlist(candidates),
                self._logits(Stage.PAIRWISE),
                candidates.tokens,
                sum(self.scored.values()),
                self.left_out is not None,
            )
            self.candidates = None

    def survivors(self, candidates: Candidates) -> Bools:
        """Which distinct candidates stage 1 scores: all of them, unless there was a screen."""
        if self.plan.screen and Stage.SCREEN in self.logits and not self._is_screens_answer:
            estimates = self.logits[Stage.SCREEN] + candidates.tokens.boosts[candidates.distinct]
            return self.plan.screen.survivors(estimates, self.plan.top_k)
        return np.full(len(candidates.distinct), not self._is_screens_answer)

    def shortlist(self, candidates: Candidates) -> Shortlist:
        plan, survived = self.plan, self.survivors(candidates)
        logits = np.array(self.logits.get(Stage.SCREEN, np.zeros(len(survived), np.float32)))
        if not self._is_screens_answer:
            logits[survived] = self._logits(Stage.POINTWISE)
        logits += candidates.tokens.boosts[candidates.distinct]
        if self.left_out or Stage.PAIRWISE not in self.layout.stages:
            plan = plan._replace(top_k=0)
        return Shortlist.of(candidates, logits, survived, plan, self.layout.anchor)

    @property
    def _is_screens_answer(self) -> bool:
        return self.left_out is Stage.POINTWISE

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


class Step(NamedTuple):
    """A stage, and the step before its engine that chooses what it scores."""

    name: str
    stage: Stage
    sequences: Callable[[Job, Candidates], Sequences]
    """All that the stage scores, given the earlier stages' logits."""


def _everyone(job: Job, candidates: Candidates) -> Sequences:
    return candidates.sequences


def _survivors(job: Job, candidates: Candidates) -> Sequences:
    return candidates.tokens.sequences.take(candidates.distinct[job.survivors(candidates)])


def _pairs(job: Job, candidates: Candidates) -> Sequences:
    return candidates.tokens.pairs(job.layout.template, job.shortlist(candidates).pairs)


FIRST_STEP, LAST_STEP = "tokenize", "copeland"


def flow(layout: Layout) -> tuple[Step, ...]:
    pairs = Step("pairs", Stage.PAIRWISE, _pairs)
    if Stage.SCREEN not in layout.stages:
        return Step(FIRST_STEP, Stage.POINTWISE, _everyone), pairs
    screen = Step(FIRST_STEP, Stage.SCREEN, _everyone)
    return screen, Step("survivors", Stage.POINTWISE, _survivors), pairs


@dataclass(frozen=True)
class Pipeline:
    """The flow in one process."""

    layout: Layout
    engines: Mapping[Stage, Callable[[Sequences], Floats]]
    budget: Budget = field(default_factory=Budget)

    def __call__(self, tokens: Tokenized, plan: Plan, deadline: Deadline | None = None) -> Ranked:
        job = Job(self.layout, plan, len(tokens.truncated), self.budget, deadline or Deadline())
        job.add(tokens)
        while job.ranked is None:
            for step in flow(self.layout):
                if (batch := job.next_batch(step)) is not None:
                    job.record(step.stage, self.engines[step.stage](batch))
                if time.monotonic() > job.deadline.at:
                    raise DeadlineExceededError("the timeout passed before the request was scored")
            job.end_pass()
        return job.ranked
