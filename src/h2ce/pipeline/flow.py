"""The flow of a request, written once: the ensemble is wired from it, and `Pipeline` runs it.

A job holds all that has been made of a request so far. One pass through the flow takes it as far as
its budget allows, so a large job is finished in several. Whatever concerns the whole request is
decided only when the stage before it is complete, so the budget changes no result.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.copeland import Ranked, rank
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pairs import Shortlist, pair_count
from h2ce.pipeline.sequences import Sequences, Tokenized

_NO_LOGITS = np.empty(0, np.float32)


class Budget(NamedTuple):
    """The tokens that one pass may score: a job up to `whole` at once, and a larger in pieces."""

    whole: float = math.inf
    piece: float = math.inf

    def for_job(self, tokens: float) -> float:
        return self.whole if tokens <= self.whole else self.piece


@dataclass
class Job:
    layout: Layout
    top_k: int
    half_matrix: bool
    unread: int
    """Candidates that are still to be tokenized."""
    budget: Budget = field(default_factory=Budget)
    read: Tokenized | None = None
    """The other candidates, for as long as any is unread."""
    candidates: Candidates | None = None
    left: dict[Stage, int] = field(default_factory=dict)
    """Tokens that each stage has yet to be given: an estimate, until its turn comes."""
    scored: dict[Stage, int] = field(default_factory=dict)
    spent: int = 0
    """Of the budget, in this pass."""
    logits: dict[Stage, Floats] = field(default_factory=dict)
    ranked: Ranked | None = None

    @property
    def is_read(self) -> bool:
        return bool(self.left)

    @property
    def stage(self) -> Stage | None:
        """The first that is not complete."""
        if not self.is_read:
            return FLOW[0].stage
        return next((stage for stage, tokens in self.left.items() if tokens), None)

    @property
    def size(self) -> int:
        """In tokens, once all candidates are read."""
        return sum(self.scored.values()) + sum(self.left.values())

    def add(self, tokens: Tokenized) -> None:
        """Take the next of the unread candidates."""
        self.unread -= len(tokens.truncated)
        self.read = tokens if self.read is None else Tokenized.concatenate([self.read, tokens])
        if not self.unread:
            self.candidates, self.read = Candidates.of(self.read), None
            self.left = {
                step.stage: step.expected_tokens(self, self.candidates)
                for step in FLOW
                if step.stage in self.layout.stages
            }

    def next_batch(self, step: "Step") -> Sequences | None:
        """What the step's stage scores in this pass. Its logits must then be recorded."""
        stage = step.stage
        if self.candidates is None or self.stage is not stage:
            return None
        sequences, first = step.sequences(self, self.candidates), len(self._logits(stage))
        lengths = sequences.lengths[first:]
        self.left[stage] = int(lengths.sum())
        room = self.budget.for_job(self.size) - self.spent
        # A pass that has done nothing takes one, however long, so that every job ends.
        count = max(int(np.searchsorted(lengths.cumsum(), room, "right")), not self.spent)
        if not (tokens := int(lengths[:count].sum())):
            return None
        self.left[stage] -= tokens
        self.scored[stage] = self.scored.get(stage, 0) + tokens
        self.spent += tokens
        return sequences.between(first, first + count)

    def record(self, stage: Stage, logits: Floats) -> None:
        self.logits[stage] = np.concatenate([self._logits(stage), logits], dtype=np.float32)

    def end_pass(self) -> None:
        """Rank the candidates, if every stage is complete."""
        self.spent = 0
        if self.candidates is not None and self.stage is None:
            shortlist, logits = self.shortlist(self.candidates), self._logits(Stage.PAIRWISE)
            self.ranked = rank(shortlist, logits, self.candidates.tokens, self.size)
            self.candidates = None

    def shortlist(self, candidates: Candidates) -> Shortlist:
        top_k = self.top_k if Stage.PAIRWISE in self.layout.stages else 0
        return Shortlist.of(candidates, self._logits(Stage.POINTWISE), top_k, self.half_matrix)

    def _logits(self, stage: Stage) -> Floats:
        return self.logits.get(stage, _NO_LOGITS)


class Step(NamedTuple):
    """A stage, and the step before its engine that chooses what it scores."""

    name: str
    stage: Stage
    sequences: Callable[[Job, Candidates], Sequences]
    """All that the stage scores, given the earlier stages' logits."""
    expected_tokens: Callable[[Job, Candidates], int]
    """Without those logits. It is 0 only if there is nothing to score."""


def _distinct(job: Job, candidates: Candidates) -> Sequences:
    return candidates.sequences


def _distinct_tokens(job: Job, candidates: Candidates) -> int:
    return int(candidates.tokens.sequences.lengths[candidates.distinct].sum())


def _pairs(job: Job, candidates: Candidates) -> Sequences:
    return candidates.tokens.pairs(job.layout.template, job.shortlist(candidates).pairs)


def _pair_tokens(job: Job, candidates: Candidates) -> int:
    """As if the top K were of average length."""
    query, sides = candidates.tokens.pair_query, candidates.tokens.pair_sides
    side = len(sides.token_ids) // max(1, len(sides.lengths))
    pairs = pair_count(len(candidates.distinct), job.top_k, job.half_matrix)
    return pairs * (job.layout.template.overhead(sides=2) + len(query) + 2 * side)


FLOW = (
    Step("tokenize", Stage.POINTWISE, _distinct, _distinct_tokens),
    Step("pairs", Stage.PAIRWISE, _pairs, _pair_tokens),
)
LAST_STEP = "copeland"


@dataclass(frozen=True)
class Pipeline:
    """The flow in one process."""

    layout: Layout
    engines: Mapping[Stage, Callable[[Sequences], Floats]]
    budget: Budget = field(default_factory=Budget)

    def __call__(self, tokens: Tokenized, top_k: int, half_matrix: bool) -> Ranked:
        job = Job(self.layout, top_k, half_matrix, len(tokens.truncated), self.budget)
        job.add(tokens)
        while job.ranked is None:
            for step in FLOW:
                if (batch := job.next_batch(step)) is not None:
                    job.record(step.stage, self.engines[step.stage](batch))
            job.end_pass()
        return job.ranked
