"""The torch model's answers on seeded sequences, which every engine made from it must repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import TOLERANCE, Precision
from h2ce.engines.base import Engine
from h2ce.pipeline.arrays import Floats, as_tensors, from_tensors
from h2ce.pipeline.pack import Rows, RowShape, pack, unpack
from h2ce.pipeline.sequences import Sequences

_LEAST_SPREAD = 0.01


@dataclass(frozen=True)
class Parity:
    """How an engine differs from the FP32 model."""

    logit_error: float
    """The largest."""
    agreement: float | None = None
    """In 8 bits: the nDCG@5 of its rankings, if FP32's are right."""


class Reference(NamedTuple):
    sequences: Sequences
    logits: Floats

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            sequences, slots = unpack(from_tensors(Rows, saved))
            return cls(sequences.take(np.searchsorted(slots, saved["slots"])), saved["logits"])

    def save(self, path: Path, shape: RowShape) -> None:
        """As packed rows, which a GPU graph can be given by any tool."""
        rows, slots = pack(self.sequences, shape)
        arrays = {**as_tensors(rows), "slots": slots, "logits": self.logits}
        np.savez_compressed(path, **arrays)  # type: ignore[arg-type, unused-ignore]

    def repeated(self, copies: int) -> "Reference":
        sequences = Sequences.concatenate([self.sequences] * copies)
        return Reference(sequences, np.tile(self.logits, copies))

    def check(self, engine: Engine, precision: Precision, what: str) -> float:
        """Return the largest logit error. A mean would hide one broken slot."""
        return self._judge(engine(self.sequences), precision, what)

    def check_in_turns(
        self, engine: Engine, rows: int, precision: Precision, what: str, rounds: int = 1
    ) -> None:
        """Two batches of one shape, each sent twice, show an engine that answers for another call.

        That may be off by less than the tolerance, so its answers are compared with each other too.
        """
        filling = [self.sequences.lengths.argmax()] * (rows - 1)  # The longest takes a whole row.
        low, high = (self._take([*filling, i]) for i in self.logits.argsort()[[0, -1]])
        turns = [low, low, high, high] * rounds
        answers = [engine(each.sequences) for each in turns]
        last = np.array([each[-1] for each in answers]).reshape(rounds, 2, 2)
        settled = last[-1, :, 1:]
        drift, gap = np.abs(last - settled).max(), np.ptp(settled)
        if np.ptp(self.logits) > _LEAST_SPREAD and drift >= gap / 2:
            raise ModelError(
                f"{what} gave an earlier call's scores, or the same for any text, to a batch of "
                f"{rows} rows; turn CUDA graphs off, if its config has them"
            )
        for turn, logits in zip(turns, answers, strict=True):
            turn._judge(logits, precision, what)

    def _take(self, chosen: Sequence[np.intp]) -> "Reference":
        return Reference(self.sequences.take(np.array(chosen)), self.logits[np.array(chosen)])

    def _judge(self, logits: Floats, precision: Precision, what: str) -> float:
        error = float(np.abs(logits - self.logits).max())
        if not np.isfinite(error):
            overflow = precision == "fp16" and np.isfinite(self.logits).all()
            advice = (
                "it overflows FP16, so use --precision fp32" if overflow else "check its weights"
            )
            raise ModelError(f"{what} gives logits that are not finite; {advice}")
        if error > TOLERANCE[precision]:
            raise ModelError(
                f"{what} is off by {error:.2g} from the torch model, "
                f"past {precision}'s tolerance of {TOLERANCE[precision]}"
            )
        return error
