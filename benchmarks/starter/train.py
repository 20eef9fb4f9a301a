"""Train the starter's stage 1, its anchored stage 2 and its screen. train.sh fetches the inputs.

It drives the loop of `h2ce train` itself, so that every step gets new requests, and so that the
loss can count a wrong place that comes first.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from batches import Batches, Phase
from torch import Tensor
from torch.nn import functional

from h2ce.engines.base import Engine
from h2ce.models.checkpoint import CHECKPOINT_VERSION, load_model, save_checkpoint
from h2ce.models.head import with_second_side
from h2ce.models.weights import Weights
from h2ce.pipeline.cascade import Cascade, Contenders, Screen
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.sequences import Sequences
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL, TOP_LABEL
from h2ce.train.examples import Examples, Labelled, pairwise_examples
from h2ce.train.gradients import Loss, label_loss
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint
from h2ce.train.trainable import Trainable
from h2ce.train.workers import Workers

PHASES = {
    Stage.POINTWISE: Phase(steps=900, requests=8, candidates=6),
    Stage.PAIRWISE: Phase(steps=40, requests=6, candidates=6, is_for_pairs=True),
    Stage.SCREEN: Phase(steps=800, requests=16, candidates=6),
}
ADAPTERS = Recipe(batch_size=1, lora_rank=16, dropout=0)
RECIPES = {
    Stage.POINTWISE: replace(ADAPTERS, learning_rate=4e-4, head_learning_rate=3e-4),
    Stage.PAIRWISE: replace(ADAPTERS, learning_rate=2e-4, head_learning_rate=3e-4),
    Stage.SCREEN: replace(ADAPTERS, lora_rank=None, learning_rate=1e-4, head_learning_rate=3e-4),
}
ANCHOR, CASCADE = 1.0, Cascade(Contenders(3, 0.5), Screen(share=0.12, cost=0.1493))
"""The cascade was chosen on the guide half of the retrieved workload, by retrieved/fit.py."""
_ORDER_WEIGHT, _CLEAR_GAP = 3.0, 0.01


def main(
    start: Path, places: Path, packages: Path, output: Path, device: str, share: float
) -> None:
    model = load_model(start, "h2ce", to_train=True)
    phases = {key: own._replace(steps=math.ceil(share * own.steps)) for key, own in PHASES.items()}
    config = msgspec.structs.replace(
        model.config,
        version=CHECKPOINT_VERSION,
        cascade=CASCADE,
        anchor=ANCHOR,
        training={stage: phases[stage]._asdict() | {"recipe": RECIPES[stage]} for stage in phases},
        distilling={},
    )
    model, batches = (
        replace(model, config=config),
        iter(Batches(phases.values(), model.tokenizer, places, packages)),
    )
    output.mkdir(parents=True)

    def trained(stage: Stage, weights: Weights, teach: Callable[..., Any], loss: Loss) -> Trainable:
        workers, resources = Workers(torch.device(device)), Resources(device, pass_tokens=2**20)
        trainable = Trainable(config, stage, weights, RECIPES[stage], workers.device)

        def sample(_: object, randoms: list[np.random.Generator]) -> Any:
            return teach(next(batches), randoms[0])

        steps, point = range(phases[stage].steps), ResumePoint(output / "unfinished", stage)
        training = StageTraining(
            stage, steps, sample, None, RECIPES[stage], resources, workers, loss
        )
        training.fit(trainable, point)
        point.path.unlink()
        own = trainable.learned()
        if stage is not Stage.PAIRWISE:  # That one starts anew.
            own = _halfway(model.weights[stage], own)
        save_checkpoint(output, config, model.tokenizer_file, {stage: own}, torch.float16)
        return trainable

    sizes = {stage: phase.candidates for stage, phase in phases.items()}
    weights = model.weights[Stage.POINTWISE]
    loss = partial(_ranking_loss, sizes[Stage.POINTWISE])
    first = trained(Stage.POINTWISE, weights, lambda batch, _: [batch], loss)
    second = with_second_side(weights | first.learned(), is_anchored=True)
    pairs = partial(_pairs, first.engine)
    trained(Stage.PAIRWISE, second, pairs, label_loss)
    loss = partial(_ranking_loss, sizes[Stage.SCREEN])
    trained(Stage.SCREEN, model.weights[Stage.SCREEN], lambda batch, _: [batch], loss)


def _halfway(start: Weights, end: Weights) -> Weights:
    """A short run forgets some of what the start knew. The mean of the two keeps most of both."""
    return {name: (start[name].float() + each.half().float()) / 2 for name, each in end.items()}


def _pairs(
    stage_1: Engine, requests: list[Labelled], random: np.random.Generator
) -> Iterable[Examples]:
    logits = stage_1(Sequences.concatenate([each.tokens.sequences for each in requests]))
    for request, own in zip(requests, logits.reshape(len(requests), -1), strict=True):
        contenders = np.argsort(-own, kind="stable")[:3]
        yield pairwise_examples(request, contenders, ANCHOR * own, random)


def _ranking_loss(size: int, logits: Tensor, batch: Sequence[Examples], *_: float) -> Tensor:
    """That of `h2ce train --order-weight`, and one more term for a wrong place that comes first."""
    logits, labels = logits.view(-1, size), logits.new_tensor(batch[0].targets).view(-1, size)
    ahead = ((labels[:, :, None] - labels[:, None]) / _CLEAR_GAP).clamp(0, 1)
    order = (ahead * functional.softplus(logits[:, None] - logits[:, :, None])).sum() / ahead.sum()
    each = functional.binary_cross_entropy_with_logits(logits, labels)
    return each + _ORDER_WEIGHT * order + _wrong_first(logits, labels)


def _wrong_first(logits: Tensor, labels: Tensor) -> Tensor:
    """Less the log of the softmax's share for the right places, in requests that have one."""
    is_wrong = labels < (LOWEST_RELEVANT_LABEL - 1) / TOP_LABEL
    of_right = logits.masked_fill(is_wrong, -1e4).logsumexp(1)
    return ((logits.logsumexp(1) - of_right) * ~is_wrong.all(1)).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in "start", "places", "packages", "output":
        parser.add_argument(folder, type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--share", type=float, default=1, help="of the steps, for a trial")
    main(**vars(parser.parse_args()))
