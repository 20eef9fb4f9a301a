"""The checks and timings of one served model, made from outside its steps.

A native backend can be checked in no other way.
"""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from h2ce.api.contract import Tensors
from h2ce.api.errors import ModelError
from h2ce.api.target import TOLERANCE
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.candidates import Candidates
from h2ce.pipeline.flow import Job, Pipeline
from h2ce.pipeline.formats.schema import BooleanField, Field, NumberField
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.sequences import Sequences
from h2ce.repository import Repository
from h2ce.serve.pace import Timing
from h2ce.serve.tensors import CANDIDATES, TEXT, Record, decode, encode

_CHECKED_CANDIDATES, _CHECKED_TOP_K = 48, 3
"""Enough for a screen and stage 2 to run."""
_FEW_CANDIDATES, _MOST_CANDIDATES, _TIMINGS = 2, 1000, 3


@dataclass(frozen=True)
class SelfTest:
    repository: Repository
    call_ensemble: Callable[[Job, Tensors, int], tuple[Job, Record]]
    """Its last argument is about how many tokens the call will score."""
    call_engine: Callable[[Stage, Sequences], Floats]

    def check(self, is_thorough: bool) -> None:
        for stage in self.repository.manifest.layout.stages:
            self.repository.check(stage, partial(self.call_engine, stage), is_thorough)
        self._check_whole_path()

    def timings(self, tokens: int) -> tuple[Timing, Timing]:
        """Of a very small request, and of one with so many tokens, or more if those go quickly."""
        small = self._timing(_FEW_CANDIDATES)
        count = min(round(_FEW_CANDIDATES * tokens / small.tokens) + 1, _MOST_CANDIDATES)
        large = self._timing(count)
        return small, large if large.seconds > 2 * small.seconds else self._timing(_MOST_CANDIDATES)

    def _check_whole_path(self) -> None:
        """Rank one request through the ensemble, and compare each stage with its engine alone."""
        manifest = self.repository.manifest
        served, candidates = self._ranked(self._request(_CHECKED_CANDIDATES, _CHECKED_TOP_K))

        def score_alone(stage: Stage, sequences: Sequences) -> Floats:
            alone, logits = self.call_engine(stage, sequences), served.logits[stage]
            if not (error := np.abs(logits - alone).max()) <= TOLERANCE[manifest.target.precision]:
                raise ModelError(
                    f"the {stage} stage's logits are off by {error:.2g} in the ensemble, though "
                    "its engine gives the right ones when it is called alone"
                )
            return logits  # So that a near tie chooses the same candidates for the next stage.

        assert served.ranked is not None
        engines = {stage: partial(score_alone, stage) for stage in manifest.layout.stages}
        tokens = decode(candidates, Candidates).tokens
        expected = Pipeline(manifest.layout, engines)(tokens, served.plan)
        if not all(map(np.array_equal, served.ranked, expected)):
            raise ModelError("the ensemble's ranking does not follow from its engines' logits")

    def _timing(self, candidates: int) -> Timing:
        request, jobs = self._request(candidates, top_k=0)._replace(exact=True), []
        runs = timeit.repeat(lambda: jobs.append(self._ranked(request)), number=1, repeat=_TIMINGS)
        return Timing(jobs[0][0].work_done, min(runs))

    def _ranked(self, text: EncodedRequest) -> tuple[Job, Record]:
        layout, guess = self.repository.manifest.layout, sum(map(len, text.candidates)) // 4
        job = Job(layout, text.plan(layout.cascade), len(text.candidates))
        job, candidates = self.call_ensemble(job, {TEXT: encode(text)}, guess)
        while job.ranked is None:
            job, _ = self.call_ensemble(job, {CANDIDATES: candidates}, job.size)
        return job, candidates

    def _request(self, candidates: int, top_k: int) -> EncodedRequest:
        fields = self.repository.manifest.format.fields
        invented = [{each.key: _value(each, n) for each in fields} for n in range(candidates)]
        return EncodedRequest.from_arguments("best cafe nearby", invented, top_k=top_k)


def _value(field: Field, number: int) -> object:
    """One that the field takes, whatever the format."""
    if isinstance(field, BooleanField):
        return bool(number % 2)
    if isinstance(field, NumberField):
        return float(np.clip(1 + number % 4, field.min or 0, field.max))
    return f"cafe {number}"
