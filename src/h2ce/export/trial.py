"""The user's requests, split in two: some set 8-bit ranges, and the rest judge the result."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from h2ce.api.errors import InvalidRequestError, ModelError
from h2ce.api.request import EncodedRequest
from h2ce.data.files.requests import read_requests
from h2ce.engines.base import Engine
from h2ce.engines.parity import Parity
from h2ce.engines.torch import TorchEngine
from h2ce.evaluate.agreement import agreement
from h2ce.models.checkpoint import Model
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.sequences import Sequences, Tokenized
from h2ce.terminal.progress import progress_bar

LEAST_AGREEMENT, MOST_NOISE = 0.95, 0.25
_FEWEST_REQUESTS, _MOST_REQUESTS = 10, 96
_CANDIDATES, _TOP_K = 24, 4


class _Answered(NamedTuple):
    """A request with the FP32 model's work on it."""

    tokens: Tokenized
    sequences: dict[Stage, Sequences]
    logits: dict[Stage, Floats]


class Trial:
    def __init__(self, model: Model, path: Path) -> None:
        self._layout = model.layout
        self._exact = {stage: TorchEngine(model.scorer(stage)) for stage in model.layout.stages}
        requests, answered = _draw_requests(model, path), []
        with progress_bar("Scoring the requests in FP32", len(requests)) as advance:
            for tokens in requests:
                answered.append(self._answer(tokens))
                advance("")
        self._held_out = answered[::3]
        self._calibrating = [each for place, each in enumerate(answered) if place % 3]

    def calibration(self, stage: Stage) -> Sequences:
        return Sequences.concatenate(
            [each.sequences[stage] for each in _reaching(stage, self._calibrating)]
        )

    def judge(self, stage: Stage, engine: Engine) -> Parity:
        """Refuse an engine that ranks the held-out requests too differently from FP32."""
        exact_logits, errors, agreements = [], [], []
        for request in _reaching(stage, self._held_out):
            exact, rough = request.logits[stage], engine(request.sequences[stage])
            exact_logits += exact.tolist()
            errors += (rough - exact).tolist()
            orders = (self._order(request, stage, each) for each in (exact, rough))
            agreements.append(agreement(*orders))
        # Ranks alone would not do: with few candidates even a reversed order has a high nDCG.
        noise, ndcg = np.std(errors) / np.std(exact_logits), float(np.mean(agreements))
        if not (noise <= MOST_NOISE and ndcg >= LEAST_AGREEMENT):
            raise ModelError(
                f"8 bits damage the {stage} stage: errors are {noise:.0%} of its logits' spread "
                f"(the limit is {MOST_NOISE:.0%}), and its nDCG@5 against FP32 is {ndcg:.3f} (the "
                f"least is {LEAST_AGREEMENT}); calibrate on more requests, or use 16 bits"
            )
        return Parity(float(np.abs(errors).max()), ndcg)

    def _answer(self, tokens: Tokenized) -> _Answered:
        answered = _Answered(tokens, {}, {})

        def recording(stage: Stage) -> Engine:
            def engine(sequences: Sequences) -> Floats:
                answered.sequences[stage] = sequences
                answered.logits[stage] = self._exact[stage](sequences)
                return answered.logits[stage]

            return engine

        Pipeline(self._layout, {stage: recording(stage) for stage in Stage})(tokens, Plan(_TOP_K))
        if (
            Stage.SCREEN in self._layout.stages
        ):  # It reads what stage 1 does, when nothing is dropped.
            recording(Stage.SCREEN)(answered.sequences[Stage.POINTWISE])
        return answered

    def _order(self, request: _Answered, stage: Stage, logits: Floats) -> Ints:
        """Up to this stage, which gives these logits. A screen stands in for stage 1."""
        first = request.logits[Stage.POINTWISE] if stage is Stage.PAIRWISE else logits
        engines: dict[Stage, Engine] = {
            Stage.POINTWISE: lambda sequences: first,
            Stage.PAIRWISE: lambda sequences: logits,
        }
        top_k = _TOP_K if stage is Stage.PAIRWISE else 0
        return Pipeline(self._layout, engines)(request.tokens, Plan(top_k)).order


def _reaching(stage: Stage, requests: Sequence[_Answered]) -> list[_Answered]:
    """One whose candidates are all equal has no pairs."""
    if reaching := [each for each in requests if stage in each.sequences]:
        return reaching
    raise InvalidRequestError("8 bits need requests whose candidates differ from each other")


def _draw_requests(model: Model, path: Path) -> Sequence[Tokenized]:
    """Many requests with few candidates each, since ranges need variety more than volume."""
    random = Random(0)
    usable = [(where, r) for where, r in read_requests(path) if len(r.candidates) >= 2]
    if len(usable) < _FEWEST_REQUESTS:
        raise InvalidRequestError(
            f"8 bits need {_FEWEST_REQUESTS} requests with two candidates or more, "
            f"and {path} has {len(usable)}"
        )
    drawn = []
    for where, request in random.sample(usable, min(len(usable), _MOST_REQUESTS)):
        some = random.sample(request.candidates, min(len(request.candidates), _CANDIDATES))
        try:
            model.tokenizer(request.encoded())  # So that an error has the candidate's own number.
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{where}: {error}") from None
        drawn.append(
            model.tokenizer(EncodedRequest.from_arguments(request.query, some, request.position))
        )
    return drawn
