"""The loss of one step, and its gradients, gathered over as many passes as memory needs."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Bools, Floats
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.sequences import Sequences
from h2ce.train.examples import Examples

_TOKEN_STEP = 64

Loss = Callable[[Tensor, Sequence[Examples], float, float], Tensor]
"""Of one pass, from its logits and the weights of an example and of an ordered pair.

The weights come from the whole step, so how it is divided changes nothing.
"""


def ordered_pairs(targets: Floats) -> Bools:
    """[i, j] is true where i belongs before j."""
    return targets[:, None] > targets


def passes(requests: Sequence[Examples], max_tokens: int) -> Iterator[list[Examples]]:
    """A request stays whole, since the order loss compares its candidates."""
    group: list[Examples] = []
    tokens = 0
    for request in (each for each in requests if len(each.targets)):
        own = len(request.sequences.token_ids)
        if group and tokens + own > max_tokens:
            yield group
            group, tokens = [], 0
        group.append(request)
        tokens += own
    if group:
        yield group


def label_loss(
    logits: Tensor, requests: Sequence[Examples], example_weight: float, pair_weight: float
) -> Tensor:
    targets = logits.new_tensor(np.concatenate([request.targets for request in requests]))
    loss = example_weight * binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    if pair_weight:
        by_request = torch.split(logits, [len(request.targets) for request in requests])
        for own, request in zip(by_request, requests, strict=True):
            # RankNet: the same cross-entropy, on the difference of two logits.
            leads = (own[:, None] - own)[torch.from_numpy(ordered_pairs(request.targets))]
            loss = loss + pair_weight * softplus(-leads).sum()
    return loss


def logits_of(scorer: Scorer, requests: Sequence[Examples], mixed_precision: bool) -> Tensor:
    sequences = Sequences.concatenate([request.sequences for request in requests])
    return scorer.score(GridBatch.of(sequences).rounded_up(_TOKEN_STEP), mixed_precision)
