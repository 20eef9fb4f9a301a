"""The torch model's answers on seeded rows, which every engine made from it must repeat."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import TOLERANCE, Precision
from h2ce.engines.base import Engine
from h2ce.pipeline.arrays import Floats, Ints, as_tensors, from_tensors
from h2ce.pipeline.pack import Rows


@dataclass(frozen=True)
class Parity:
    """How an engine differs from the FP32 model."""

    logit_error: float
    """The largest."""
    agreement: float | None = None
    """In 8 bits: the nDCG@5 of its rankings, if FP32's are right."""


class Reference(NamedTuple):
    rows: Rows
    slots: Ints
    logits: Floats

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            return cls(from_tensors(Rows, saved), saved["slots"], saved["logits"])

    def save(self, path: Path) -> None:
        arrays = {**as_tensors(self.rows), "slots": self.slots, "logits": self.logits}
        np.savez_compressed(path, **arrays)  # type: ignore[arg-type, unused-ignore]

    def repeated(self, copies: int) -> "Reference":
        rows = Rows._make(np.concatenate([array] * copies) for array in self.rows)
        slots = self.slots + self.rows.cls_offsets.size * np.arange(copies)[:, None]
        return Reference(rows, slots.ravel(), np.tile(self.logits, copies))

    def check(self, engine: Engine, precision: Precision, what: str) -> float:
        """Return the largest logit error. A mean would hide one broken slot."""
        error = float(np.abs(engine(self.rows).take(self.slots) - self.logits).max())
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
