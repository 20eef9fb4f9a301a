"""Stage 1's logits for the lessons. They are the slow part of a run, so they are kept on disk."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from h2ce.api.errors import ModelError
from h2ce.engines.base import Engine
from h2ce.pipeline.sequences import Sequences
from h2ce.storage.publishing import published
from h2ce.terminal.progress import progress_bar
from h2ce.train.examples import Examples

_LESSONS_AT_ONCE = 64


def taught(
    engine: Engine, lessons: Sequence[Sequences], path: Path, save_every: float
) -> list[Examples]:
    borders = np.cumsum([0, *(len(lesson.lengths) for lesson in lessons)])
    logits = np.load(path) if path.exists() else np.full(borders[-1], np.nan, np.float32)
    starts = range(0, len(lessons), _LESSONS_AT_ONCE)
    left, saved_at = [each for each in starts if np.isnan(logits[borders[each]])], time.monotonic()
    with progress_bar("Scoring with the model", len(starts), len(starts) - len(left)) as advance:
        for start in left:
            own = engine(Sequences.concatenate(lessons[start : start + _LESSONS_AT_ONCE]))
            if not np.isfinite(own).all():
                raise ModelError("the model gave a score that is not finite")
            logits[borders[start] :][: len(own)] = own
            if start == left[-1] or time.monotonic() - saved_at >= save_every:
                with published(path) as draft, draft.open("wb") as file:
                    np.save(file, logits)
                saved_at = time.monotonic()
            advance("")
    return list(map(Examples, lessons, np.split(logits, borders[1:-1])))
