"""The optimiser loop for one stage."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from h2ce.api.errors import ModelError
from h2ce.evaluate.agreement import CUTOFF
from h2ce.pipeline.layout import Stage
from h2ce.terminal.progress import console, progress_bar
from h2ce.train.examples import Examples
from h2ce.train.gradients import Loss, label_loss, logits_of, passes
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint, TrainingState
from h2ce.train.summary import StageRecord
from h2ce.train.trainable import Trainable
from h2ce.train.workers import Workers

_WARM_UP_SHARE = 0.05
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class StageTraining[Request]:
    """Chance follows from the seed and the step, so neither a resume nor more workers change it."""

    stage: Stage
    requests: Sequence[Request]
    sample: Callable[[list[Request], list[np.random.Generator]], Iterable[Examples]]
    """Of a step's requests, each with its own source of chance."""
    validate: Callable[[], float] | None
    recipe: Recipe
    resources: Resources
    workers: Workers
    loss: Loss = label_loss

    def fit(self, trainable: Trainable, resume_point: ResumePoint) -> StageRecord:
        """Train in place, and leave the weights that did best in validation."""
        batches = self._batches()
        state = TrainingState(trainable, self._optimizer(trainable))
        resume_point.restore(state)
        record, total, count = state.record, len(batches), self.recipe.validations
        validated_steps = {math.ceil(total * part / count) for part in range(1, count + 1)}
        if not total:
            return record
        if record.steps == 0:
            self._validate(state)
        else:
            console.print(f"{self.stage}: going on from step {record.steps:,} of {total:,}")

        recent_losses: deque[float] = deque(maxlen=50)
        saved_at = time.monotonic()
        with progress_bar(self.stage, total, record.steps) as advance:
            for batch in batches[record.steps :]:
                recent_losses.append(self._step(state, batch, _rate_share(record.steps, total)))
                if record.steps in validated_steps:
                    self._validate(state)
                is_due = time.monotonic() - saved_at >= self.resources.save_every_seconds
                if self.workers.leads and (is_due or record.steps == total):
                    resume_point.save(state)
                    saved_at = time.monotonic()
                advance(f"loss {np.mean(recent_losses):.4f}")
        if state.best:
            trainable.load(state.best)
        return record

    def _batches(self) -> list[list[int]]:
        recipe, count = self.recipe, len(self.requests)
        epochs = recipe.pairwise_epochs if self.stage is Stage.PAIRWISE else recipe.epochs
        shuffle = np.random.default_rng([recipe.seed, self.stage.sides])
        rounds = [shuffle.permutation(count).tolist() for _ in range(math.ceil(epochs))]
        visits = list(chain(*rounds))[: math.ceil(epochs * count)]
        starts = range(0, len(visits), recipe.batch_size)
        return [visits[start : start + recipe.batch_size] for start in starts]

    def _optimizer(self, trainable: Trainable) -> torch.optim.Optimizer:
        recipe, named = self.recipe, trainable.parameters.items()
        peaks = {"encoder.": recipe.encoder_learning_rate, "head.": recipe.head_learning_rate}
        groups = [
            {"params": [each for name, each in named if name.startswith(part)], "peak": peak}
            for part, peak in peaks.items()
        ]
        return torch.optim.AdamW(groups, fused=True)

    def _step(self, state: TrainingState, batch: list[int], rate_share: float) -> float:
        record, seed = state.record, [self.recipe.seed, state.record.steps]
        torch.manual_seed(int(np.random.default_rng([*seed, self.workers.rank]).integers(2**63)))
        own = self.workers.share(batch)
        randoms = [np.random.default_rng([*seed, index]) for index in own]
        drawn = list(self.sample([self.requests[index] for index in own], randoms))
        order_weight = self.recipe.order_weight if self.stage is Stage.POINTWISE else 0
        examples, tied_pairs, pairs = self.workers.totals(
            sum(len(each.targets) for each in drawn),
            sum(each.tied_pairs for each in drawn),
            sum(int(np.count_nonzero(each.order_weights)) for each in drawn if order_weight),
        )
        record.steps += 1
        record.examples += int(examples)
        record.tied_pairs += int(tied_pairs)
        if not examples:
            return 0.0
        for group in state.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_share
        return self._descend(state, drawn, 1 / examples, order_weight / max(1, pairs))

    def _descend(
        self, state: TrainingState, drawn: list[Examples], example_weight: float, pair_weight: float
    ) -> float:
        scorer, parameters = state.trainable.scorer, state.trainable.parameters.values()
        scorer.train()
        scorer.encoder.gradient_checkpointing = self.resources.gradient_checkpointing
        own_loss = 0.0
        for group in passes(drawn, self.resources.pass_tokens):
            logits = logits_of(scorer, group, self.recipe.mixed_precision)
            torch.autograd.backward(part := self.loss(logits, group, example_weight, pair_weight))
            own_loss += part.item()
        scorer.eval()
        [loss] = self.workers.totals(own_loss)
        self.workers.add_up_gradients(parameters)
        norm = torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        if not math.isfinite(loss + norm.item()):
            raise ModelError("training diverged: the loss is not finite; lower the learning rate")
        state.optimizer.step()
        state.optimizer.zero_grad()
        return loss

    def _validate(self, state: TrainingState) -> None:
        if self.validate is None:
            return
        record, score = state.record, self.validate()
        record.validations[record.steps] = score
        if record.kept_step == record.steps:
            state.best = state.trainable.learned()
        console.print(f"{self.stage} step {record.steps}: nDCG@{CUTOFF} {score:.2f}")


def _rate_share(step: int, steps: int) -> float:
    """A linear rise, then a linear fall."""
    return min((step + 1) / math.ceil(_WARM_UP_SHARE * steps), 1 - step / steps)
