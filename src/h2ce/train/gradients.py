"""The loss of one step, and its gradients, gathered over as many passes as memory needs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, softplus

from h2ce.models.scorer import Scorer
from h2ce.pipeline.candidates import firsts, sequence_keys
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.sequences import Sequences
from h2ce.train.examples import Examples

_TOKEN_STEP = 64

Loss = Callable[[Tensor, Sequence[Examples], float, float], Tensor]
"""Of one pass, from its logits and the weights of an example and of an ordered pair.

The weights come from the whole step, so how it is divided changes nothing.
"""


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
    targets = _joined(logits, [each.targets for each in requests])
    weights = _joined(logits, [np.broadcast_to(r.weights, r.targets.shape) for r in requests])
    leads = _joined(logits, [np.broadcast_to(r.leads, r.targets.shape) for r in requests])
    if requests[0].examination is None:
        losses = binary_cross_entropy_with_logits(logits + leads, targets, reduction="none")
    else:
        losses = _click_losses(logits, targets, _joined(logits, [r.examination for r in requests]))
    loss = example_weight * (weights @ losses)
    if pair_weight:
        # RankNet: the same cross-entropy, on the difference of two logits.
        sizes = [len(each.targets) for each in requests]
        orders = [each.order_weights for each in requests]
        pairs = [
            np.argwhere(own) + start
            for own, start in zip(orders, np.cumsum([0, *sizes[:-1]]), strict=True)
        ]
        first, second = logits[torch.from_numpy(np.concatenate(pairs).T).to(logits.device)]
        counts = _joined(logits, [own[own != 0] for own in orders])
        loss = loss + pair_weight * (counts @ softplus(second - first))
    return loss


def _click_losses(logits: Tensor, clicks: Tensor, examination: Tensor) -> Tensor:
    """The cross-entropy of a click, whose chance is that of a look times that of relevance."""
    looked, not_looked = examination.log(), (-examination).log1p()
    not_clicked = torch.logaddexp(not_looked, looked + logsigmoid(-logits))
    return -(clicks * (looked + logsigmoid(logits)) + (1 - clicks) * not_clicked)


def _joined(like: Tensor, arrays: Sequence[Any]) -> Tensor:
    return like.new_tensor(np.concatenate(arrays))


def logits_of(scorer: Scorer, requests: Sequence[Examples], mixed_precision: bool) -> Tensor:
    """A log shows one text again and again with other numbers, and it is encoded only once."""
    every = Sequences.concatenate([request.sequences for request in requests])
    keys = sequence_keys(every._replace(numbers=every.numbers[:, :0]))
    distinct, texts = np.unique(firsts(keys), return_inverse=True)
    batch = GridBatch.of(every.take(distinct))._replace(numbers=every.numbers)
    return scorer.score(batch.rounded_up(_TOKEN_STEP), mixed_precision, texts)
