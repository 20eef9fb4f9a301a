"""The optimiser loop for one stage."""

import math
import time
from collections import deque

import numpy as np
import torch
from torch.nn import functional

from h2ce.arrays import chunks_by_length
from h2ce.errors import ModelError
from h2ce.model.scorer import Scorer
from h2ce.progress import progress_bar
from h2ce.stages.grid import GridBatch
from h2ce.stages.sequences import Sequences
from h2ce.train.examples import Examples, Sampler
from h2ce.train.recipe import Recipe
from h2ce.train.resume import SavedState
from h2ce.train.trainable import Trainable

_WARM_UP_SHARE = 0.05
_MAX_GRADIENT_NORM = 1.0
_TOKENS_IN_A_PASS = 4096  # Gradients add up over passes, so memory does not grow with the batch.


def fit(
    title: str,
    trainable: Trainable,
    sample: Sampler,
    requests: int,
    epochs: float,
    recipe: Recipe,
    state: SavedState,
) -> None:
    """Train in place. Chance follows from the seed and the step, so resuming changes nothing."""
    shuffle = np.random.default_rng(recipe.seed)
    visits = np.concatenate([shuffle.permutation(requests) for _ in range(math.ceil(epochs))])
    visits = visits[: math.ceil(epochs * requests)]
    steps = math.ceil(len(visits) / recipe.batch_size)

    peak_rates = {"encoder.": recipe.encoder_learning_rate, "head.": recipe.head_learning_rate}
    optimizer = torch.optim.AdamW(
        {"params": [p for name, p in trainable.parameters.items() if name.startswith(part)]}
        for part in peak_rates
    )
    first_step = state.restore(trainable.parameters, optimizer)
    trainable.scorer.train()
    recent_losses: deque[float] = deque(maxlen=50)
    saved_at = time.monotonic()
    with progress_bar(title, steps, first_step) as advance:
        for step in range(first_step, steps):
            random = np.random.default_rng([recipe.seed, step])
            torch.manual_seed(int(random.integers(2**63)))
            batch = visits[step * recipe.batch_size : (step + 1) * recipe.batch_size]
            sequences, targets = zip(*(sample(index, random) for index in batch), strict=True)
            examples = Examples(Sequences.concatenate(sequences), np.concatenate(targets))
            if len(examples.targets):
                for group, peak in zip(optimizer.param_groups, peak_rates.values(), strict=True):
                    group["lr"] = peak * _rate_share(step, steps)
                recent_losses.append(_descend(trainable.scorer, optimizer, examples, recipe))
            if step + 1 == steps or time.monotonic() - saved_at >= state.interval_seconds:
                state.save(step + 1, trainable.parameters, optimizer)
                saved_at = time.monotonic()
            advance(f"loss {np.mean(recent_losses):.4f}" if recent_losses else "")
    trainable.scorer.eval()


def _rate_share(step: int, steps: int) -> float:
    """A linear rise, then a linear fall."""
    return min((step + 1) / math.ceil(_WARM_UP_SHARE * steps), 1 - step / steps)


def _descend(
    scorer: Scorer, optimizer: torch.optim.Optimizer, examples: Examples, recipe: Recipe
) -> float:
    mean_loss = 0.0
    for chunk in chunks_by_length(examples.sequences.lengths, _TOKENS_IN_A_PASS):
        logits = scorer.score(GridBatch.of(examples.sequences.take(chunk)), recipe.mixed_precision)
        targets = torch.from_numpy(examples.targets[chunk]).to(logits.device)
        total = functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        loss = total / len(examples.targets)
        torch.autograd.backward(loss)
        mean_loss += loss.item()
    if not math.isfinite(mean_loss):
        raise ModelError("training diverged: the loss is not finite; lower the learning rate")
    torch.nn.utils.clip_grad_norm_(scorer.parameters(), _MAX_GRADIENT_NORM)
    optimizer.step()
    optimizer.zero_grad()
    return mean_loss
