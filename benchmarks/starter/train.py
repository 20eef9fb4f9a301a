"""Train the starter's stage 1, its anchored stage 2 and its screen. train.sh fetches the inputs.

It drives the loop of `h2ce train` and `h2ce distill` itself, since reading millions of requests
from files would take several times as long as learning from them.
"""

import argparse
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from torch.utils.data import DataLoader

from h2ce.distill.settings import Settings
from h2ce.distill.student import new_screen
from h2ce.engines.base import Engine
from h2ce.models.checkpoint import CHECKPOINT_VERSION, Model, load_model, save_checkpoint
from h2ce.models.head import with_second_side
from h2ce.models.lora import DOWN, UP
from h2ce.models.weights import Weights
from h2ce.pipeline.cascade import Cascade, Contenders, Screen
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.sequences import Sequences
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL, TOP_LABEL
from h2ce.train.examples import Examples, Labelled, pairwise_examples
from h2ce.train.gradients import Loss, label_loss, logits_of
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint
from h2ce.train.trainable import Trainable
from h2ce.train.workers import Workers

PHASES = {
    Stage.POINTWISE: Phase(steps=3000, requests=256, candidates=8),
    Stage.PAIRWISE: Phase(steps=200, requests=192, candidates=8, is_for_pairs=True),
    Stage.SCREEN: Phase(steps=2500, requests=160, candidates=12),
}
ADAPTERS = Recipe(batch_size=1, lora_rank=32, dropout=0, mixed_precision=True)
RECIPES = {
    Stage.POINTWISE: replace(ADAPTERS, learning_rate=1e-3, head_learning_rate=1.5e-3),
    Stage.PAIRWISE: replace(ADAPTERS, learning_rate=3e-4),
    Stage.SCREEN: replace(ADAPTERS, lora_rank=None, learning_rate=6e-4),
}
SCREEN = Settings(layers=3, feed_forward=128)
ANCHOR, CONTENDERS, SURVIVING_SHARE = 1.0, Contenders(3, 0.5), 0.12
"""The last two were chosen on the guide half of the retrieved workload."""
WORKERS = 14
_ORDER_WEIGHT, _CLEAR_GAP = 3.0, 0.01


def main(
    start: Path, places: Path, packages: Path, output: Path, device: str, share: float
) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Each worker has a core, and no more.
    model = load_model(start, "h2ce", to_train=True)
    shape, screen = new_screen(model, model, SCREEN)
    cost = round(shape.products_for_a_token / model.config.encoder.products_for_a_token, 4)
    phases = {key: own._replace(steps=math.ceil(share * own.steps)) for key, own in PHASES.items()}
    config = msgspec.structs.replace(
        model.config,
        version=CHECKPOINT_VERSION,
        screen_encoder=shape,
        cascade=Cascade(CONTENDERS, Screen(SURVIVING_SHARE, cost)),
        anchor=ANCHOR,
        training={stage: phases[stage]._asdict() | {"recipe": RECIPES[stage]} for stage in phases},
        distilling={},
    )
    model, batches = replace(model, config=config), _stream(model, phases, places, packages)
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
        own = {stage: trainable.learned()}
        save_checkpoint(output, config, model.tokenizer_file, own, torch.float16)
        return trainable

    sizes = {stage: phase.candidates for stage, phase in phases.items()}
    weights = _widened(model.weights[Stage.POINTWISE], ADAPTERS.lora_rank or 0)
    loss = partial(_stage_1_loss, sizes[Stage.POINTWISE])
    first = trained(Stage.POINTWISE, weights, lambda batch, _: [batch], loss)
    second = with_second_side(weights | first.learned(), is_anchored=True)
    pairs = partial(_pairs, first.engine)
    trained(Stage.PAIRWISE, second, pairs, label_loss)
    loss = partial(_screen_loss, sizes[Stage.SCREEN], first)
    trained(Stage.SCREEN, screen, lambda batch, _: [batch], loss)


def _stream(
    model: Model, phases: dict[Stage, Phase], places: Path, packages: Path
) -> Iterator[Any]:
    batches = Batches(list(phases.values()), model.tokenizer, places, packages)
    count = min(WORKERS, len(os.sched_getaffinity(0)))
    # A tokenizer's caches cannot be pickled, so the workers are forked.
    workers = partial(DataLoader, num_workers=count, multiprocessing_context="fork")
    return iter(workers(batches, None, collate_fn=lambda batch: batch))


def _widened(weights: Weights, rank: int) -> Weights:
    """The added half of each adapter counts for nothing until it learns."""
    wider, random = dict(weights), torch.Generator().manual_seed(0)
    for layer in (name.removesuffix(DOWN) for name in weights if name.endswith(DOWN)):
        down, up = weights[layer + DOWN], weights[layer + UP]
        added, width = rank - len(down), down.shape[1]
        fresh = torch.randn(added, width, generator=random) / math.sqrt(3 * width)
        wider |= {
            layer + DOWN: torch.cat([down, fresh]),
            layer + UP: functional.pad(up, (0, added)),
        }
    return wider


def _pairs(
    stage_1: Engine, requests: list[Labelled], random: np.random.Generator
) -> Iterable[Examples]:
    logits = stage_1(Sequences.concatenate([each.tokens.sequences for each in requests]))
    for request, own in zip(requests, logits.reshape(len(requests), -1), strict=True):
        contenders = np.argsort(-own, kind="stable")[:3]
        yield pairwise_examples(request, contenders, ANCHOR * own, random)


def _stage_1_loss(size: int, logits: Tensor, batch: Sequence[Examples], *_: float) -> Tensor:
    """That of `h2ce train --order-weight`, and one more term for a wrong place that comes first."""
    logits, labels = logits.view(-1, size), logits.new_tensor(batch[0].targets).view(-1, size)
    ahead = ((labels[:, :, None] - labels[:, None]) / _CLEAR_GAP).clamp(0, 1)
    order = (ahead * functional.softplus(logits[:, None] - logits[:, :, None])).sum() / ahead.sum()
    each = functional.binary_cross_entropy_with_logits(logits, labels)
    return each + _ORDER_WEIGHT * order + _wrong_first(logits, labels)


def _screen_loss(
    size: int, stage_1: Trainable, logits: Tensor, batch: Sequence[Examples], *_: float
) -> Tensor:
    """That of `h2ce distill`, and the same further term."""
    with torch.no_grad():
        taught = logits_of(stage_1.scorer, batch, mixed_precision=True).view(-1, size)
    logits, labels = logits.view(-1, size), logits.new_tensor(batch[0].targets).view(-1, size)
    ours, theirs = logits.log_softmax(1), taught.log_softmax(1)
    divergence = functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
    return functional.huber_loss(logits, taught) + divergence + _wrong_first(logits, labels)


def _wrong_first(logits: Tensor, labels: Tensor) -> Tensor:
    """Less the log of the softmax's share for the right places, in requests that have one."""
    is_wrong = labels < (LOWEST_RELEVANT_LABEL - 1) / TOP_LABEL
    of_right = logits.masked_fill(is_wrong, -1e4).logsumexp(1)
    return ((logits.logsumexp(1) - of_right) * ~is_wrong.all(1)).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in "start", "places", "packages", "output":
        parser.add_argument(folder, type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--share", type=float, default=1, help="of the steps, for a trial")
    main(**vars(parser.parse_args()))
