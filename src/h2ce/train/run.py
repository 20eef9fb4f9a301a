"""Train stage 1, then stage 2 on what stage 1 lets through, and publish the checkpoint."""

import hashlib
import shutil
from dataclasses import asdict
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import torch

from h2ce.arrays import Ints
from h2ce.checkpoints.checkpoint import Config, Model, base_of, save_checkpoint
from h2ce.engines.torch import TorchEngine, torch_device
from h2ce.errors import InvalidRequestError, ModelError
from h2ce.model.lora import merge_adapters
from h2ce.model.scorer import Weights, with_second_side
from h2ce.publishing import published_folder
from h2ce.stages.layout import Stage
from h2ce.target import Device
from h2ce.train.examples import Sampler, pairwise_examples, pointwise_examples, read_labelled
from h2ce.train.loop import fit
from h2ce.train.recipe import Recipe
from h2ce.train.resume import SavedState
from h2ce.train.trainable import Trainable


def train(
    model: Model,
    data: Path,
    output: Path,
    recipe: Recipe,
    device: str = "cpu",
    save_every_seconds: float = 300,
    save_dtype: torch.dtype = torch.float32,
) -> None:
    """Calling this again with the same arguments continues a run that was stopped."""
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise ModelError(
            f"{output} already exists, and training never overwrites; name a new folder"
        )
    on_device = torch_device(Device.named(device))
    requests = read_labelled(data, model.tokenizer)
    if recipe.pairwise_epochs and all(np.ptp(request.labels) == 0 for request in requests):
        raise InvalidRequestError(
            f"no request in {data} has two different labels, so stage 2 has no order to learn"
        )
    config = _trained_config(model, data, recipe)
    unfinished = output.resolve().with_name(f"{output.resolve().name}.unfinished")
    unfinished.mkdir(parents=True, exist_ok=True)  # Now, and not at the first save, if it cannot.
    run = hashlib.sha256(msgspec.json.encode([model.source.name, config])).hexdigest()
    learned: dict[Stage, Weights] = {}

    def train_stage(stage: Stage, start: Weights, sample: Sampler, epochs: float) -> Trainable:
        trainable = Trainable(config, stage, start, recipe, on_device)
        state = SavedState(unfinished / f"{stage}.safetensors", run, save_every_seconds)
        fit(stage, trainable, sample, len(requests), epochs, recipe, state)
        # Without a base to refer to, a checkpoint must hold every weight.
        own = trainable.learned()
        learned[stage] = own if config.base or not recipe.lora_rank else merge_adapters(start | own)
        return trainable

    first = train_stage(
        Stage.POINTWISE,
        model.weights[Stage.POINTWISE],
        lambda index, random: pointwise_examples(requests[index], random),
        recipe.epochs,
    )
    if recipe.pairwise_epochs:
        stage_1 = TorchEngine(first.scorer)

        @cache
        def stage_1_order(index: int) -> Ints:
            return np.argsort(-stage_1.score(requests[index].tokens.sequences), kind="stable")

        train_stage(
            Stage.PAIRWISE,
            model.weights.get(Stage.PAIRWISE)
            or with_second_side(model.weights[Stage.POINTWISE] | first.learned()),
            lambda index, random: pairwise_examples(
                requests[index], stage_1_order(index), model.tokenizer.template, random
            ),
            recipe.pairwise_epochs,
        )

    with published_folder(output) as folder:
        save_checkpoint(folder, config, model.tokenizer_file, learned, save_dtype)
    shutil.rmtree(unfinished)


def _trained_config(model: Model, data: Path, recipe: Recipe) -> Config:
    with data.open("rb") as file:
        data_digest = hashlib.file_digest(file, "sha256").hexdigest()
    return msgspec.structs.replace(
        model.config,
        stages=tuple(Stage) if recipe.pairwise_epochs else (Stage.POINTWISE,),
        base=base_of(model) if recipe.lora_rank else None,
        training=asdict(recipe)
        | {"learning_rate": recipe.encoder_learning_rate, "data_sha256": data_digest},
    )
