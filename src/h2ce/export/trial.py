"""The user's requests, split in two: some set 8-bit ranges, and the rest judge the result."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self

import numpy as np

from h2ce.api.errors import InvalidRequestError, ModelError
from h2ce.data.files.reading import Reading
from h2ce.data.files.records import blamed_on
from h2ce.data.files.requests import read_requests
from h2ce.engines.base import Engine
from h2ce.engines.parity import Parity
from h2ce.evaluate.agreement import agreement
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.flow import Pipeline
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.request import EncodedRequest
from h2ce.pipeline.sequences import Sequences, Tokenized
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.terminal.progress import progress_bar

TRIAL_FILE = "trial.npz"
LEAST_AGREEMENT, MOST_NOISE = 0.95, 0.25
_FEWEST_REQUESTS, _MOST_REQUESTS = 10, 96
_CANDIDATES, _TOP_K = 24, 4


class Drawn(NamedTuple):
    calibrating: list[Tokenized]
    judging: list[Tokenized]

    @classmethod
    def of(cls, path: Path, tokenizer: RequestTokenizer, reading: Reading) -> Self:
        """Many requests with few candidates each, since ranges need variety more than volume."""
        random = Random(0)
        usable = [(where, r) for where, r in read_requests(path, reading) if len(r.candidates) >= 2]
        if len(usable) < _FEWEST_REQUESTS:
            raise InvalidRequestError(
                f"8 bits need {_FEWEST_REQUESTS} requests with two candidates or more, "
                f"and {path} has {len(usable)}"
            )
        drawn = []
        for where, request in random.sample(usable, min(len(usable), _MOST_REQUESTS)):
            some = random.sample(request.candidates, min(len(request.candidates), _CANDIDATES))
            with blamed_on(where, request.rows):
                tokenizer(request.encoded())  # So that an error has the candidate's own number.
            drawn.append(
                tokenizer(EncodedRequest.from_arguments(request.query, some, request.position))
            )
        return cls([each for place, each in enumerate(drawn) if place % 3], drawn[::3])


class _Answered(NamedTuple):
    tokens: Tokenized
    sequences: dict[Stage, Sequences]
    logits: dict[Stage, Floats]


class Trial:
    """Requests, with the FP32 model's work on them."""

    def __init__(
        self, layout: Layout, requests: Sequence[Tokenized], exact: Mapping[Stage, Engine]
    ) -> None:
        self._layout, self._digest, self._answered = layout, _digest(requests), []
        with progress_bar("Ranking the requests in FP32", len(requests)) as advance:
            for tokens in requests:
                self._answered.append(self._answer(tokens, exact))
                advance("")

    @classmethod
    def load(cls, path: Path, layout: Layout, requests: Sequence[Tokenized]) -> Self:
        """With no model: its logits are read back in the order in which it gave them."""

        def recall(logits: Iterator[float], sequences: Sequences) -> Floats:
            return np.fromiter(logits, np.float32, len(sequences.lengths))

        with np.load(path) as saved:
            if saved["digest"] != _digest(requests):
                raise ModelError(f"{path.parent} was calibrated on other requests; give the same")
            exact = {stage: partial(recall, iter(saved[stage])) for stage in layout.stages}
        return cls(layout, requests, exact)

    def save(self, path: Path) -> None:
        """The logits alone. The requests are the users' own, and stay out of an export."""
        logits: dict[str, Any] = {
            str(stage): np.concatenate([each.logits[stage] for each in self._reaching(stage)])
            for stage in self._layout.stages
        }
        np.savez(path, digest=self._digest, **logits)

    def sequences(self, stage: Stage) -> Sequences:
        return Sequences.concatenate([each.sequences[stage] for each in self._reaching(stage)])

    def judge(self, stage: Stage, engine: Engine) -> Parity:
        """Refuse an engine that ranks the requests too differently from FP32."""
        exact_logits, errors, agreements = [], [], []
        for request in self._reaching(stage):
            exact, rough = request.logits[stage], engine(request.sequences[stage])
            exact_logits += exact.tolist()
            errors += (rough - exact).tolist()
            orders = (self._order(request, stage, each) for each in (exact, rough))
            agreements.append(agreement(*orders))
        # Ranks alone would not do: with few candidates even a reversed order has a high nDCG.
        # An anchored stage 2 only corrects stage 1, and its logits may have no spread at all.
        least_spread = 1 if stage is Stage.PAIRWISE and self._layout.anchor else 0
        noise = np.std(errors) / max(float(np.std(exact_logits)), least_spread)
        ndcg = float(np.mean(agreements))
        if not (noise <= MOST_NOISE and ndcg >= LEAST_AGREEMENT):
            raise ModelError(
                f"8 bits damage the {stage} stage: errors are {noise:.0%} of its logits' spread "
                f"(the limit is {MOST_NOISE:.0%}), and its nDCG@5 against FP32 is {ndcg:.3f} (the "
                f"least is {LEAST_AGREEMENT}); calibrate on more requests, or use 16 bits"
            )
        return Parity(float(np.abs(errors).max()), ndcg)

    def _answer(self, tokens: Tokenized, exact: Mapping[Stage, Engine]) -> _Answered:
        answered = _Answered(tokens, {}, {})

        def record(stage: Stage, sequences: Sequences) -> Floats:
            answered.sequences[stage], answered.logits[stage] = sequences, exact[stage](sequences)
            return answered.logits[stage]

        recording = {stage: partial(record, stage) for stage in Stage}
        Pipeline(self._layout, recording)(tokens, Plan(_TOP_K))
        if Stage.SCREEN in self._layout.stages:  # It reads what stage 1 does, if none is dropped.
            record(Stage.SCREEN, answered.sequences[Stage.POINTWISE])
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

    def _reaching(self, stage: Stage) -> list[_Answered]:
        """One whose candidates are all equal has no pairs."""
        if reaching := [each for each in self._answered if stage in each.sequences]:
            return reaching
        raise InvalidRequestError("8 bits need requests whose candidates differ from each other")


def _digest(requests: Sequence[Tokenized]) -> str:
    """Without the numbers, whose last digits may differ from one machine to the next."""
    ids = np.concatenate([each.sequences.token_ids for each in requests])
    return hashlib.sha256(ids.astype("<i4").tobytes()).hexdigest()
