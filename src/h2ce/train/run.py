"""Train stage 1, then stage 2 on what stage 1 lets through, and publish the checkpoint."""

import hashlib
import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch

from h2ce.api.errors import InvalidRequestError, ModelError
from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.engines.base import Engine
from h2ce.models.checkpoint import Config, Model, base_of, save_checkpoint
from h2ce.models.head import with_scalar_fusion, with_second_side
from h2ce.models.lora import merge_adapters
from h2ce.models.weights import Weights
from h2ce.pipeline.arrays import Ints
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.sequences import Template
from h2ce.storage.publishing import published_folder
from h2ce.storage.versioned import sha256_of
from h2ce.terminal.progress import console
from h2ce.train.examples import (
    Examples,
    Labelled,
    Sampler,
    pairwise_examples,
    pointwise_examples,
    read_tokenized,
)
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint
from h2ce.train.summary import Summary
from h2ce.train.trainable import Trainable
from h2ce.train.validation import Validation
from h2ce.train.workers import Workers, joined_workers

_SAVED_TYPES = {"fp32": torch.float32, "fp16": torch.float16}


def train(
    model: Model,
    data: Path,
    output: Path,
    recipe: Recipe,
    validation: Path | None = None,
    resources: Resources = Resources(),  # noqa: B008 (it is frozen)
) -> Summary:
    """Calling this again with the same arguments continues a run that was stopped."""
    if not (recipe.epochs or recipe.pairwise_epochs):
        raise ModelError("both stages have 0 epochs, so there is nothing to train")
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise ModelError(
            f"{output} already exists, and training never overwrites; name a new folder"
        )
    with joined_workers(resources.device) as workers:
        console.quiet = not workers.leads
        run = _Run(model, data, validation, output, recipe, resources, workers)
        run.train()
        workers.totals(0)  # No worker is still reading a resume point when they are deleted.
        if workers.leads:
            run.publish()
        return run.summary


class _Run:
    def __init__(
        self,
        model: Model,
        data: Path,
        validation: Path | None,
        output: Path,
        recipe: Recipe,
        resources: Resources,
        workers: Workers,
    ) -> None:
        self._model, self._output, self._recipe = model, output, recipe
        self._resources, self._workers = resources, workers
        self._requests = read_tokenized(data, model.tokenizer)
        if recipe.pairwise_epochs and not any(each.has_order for each in self._requests):
            raise InvalidRequestError(
                f"no request in {data} has two different labels, so stage 2 has no order to learn"
            )
        self._validation = validation and Validation(
            read_tokenized(validation, model.tokenizer), model.layout, workers
        )
        self._config = _trained_config(model, data, validation, recipe)
        if validation and sha256_of(validation) == sha256_of(data):
            raise InvalidRequestError("validation needs requests that are not trained on")
        weights = [sha256_of(path) for path in sorted(model.source.folder.glob("*.safetensors"))]
        self._digest = hashlib.sha256(msgspec.json.encode([weights, self._config])).hexdigest()
        self._unfinished = output.resolve().with_name(f"{output.resolve().name}.unfinished")
        self._engines: dict[Stage, Engine] = {}
        self._learned: dict[Stage, Weights] = {}
        self.summary = Summary.of(self._requests)

    def train(self) -> None:
        given = self._model.weights
        start = given[Stage.POINTWISE]
        if self._recipe.fusion == "scalar":
            start = with_scalar_fusion(start)
        # Now, and not at the first save, if it cannot be made.
        self._unfinished.mkdir(parents=True, exist_ok=True)
        with_candidates = [each for each in self._requests if len(each.labels)]
        first = self._train_stage(Stage.POINTWISE, start, with_candidates, pointwise_examples)
        if Stage.PAIRWISE in self._config.stages:
            self._train_stage(
                Stage.PAIRWISE,
                given.get(Stage.PAIRWISE) or with_second_side(start | first.learned()),
                [each for each in self._requests if each.has_order],
                partial(_pairs_of_shortlist, first.engine, self._model.tokenizer.template),
            )

    def publish(self) -> None:
        record = self._config.training | {"summary": self.summary}
        config = msgspec.structs.replace(self._config, training=record)
        dtype = _SAVED_TYPES[self._resources.save_precision]
        with published_folder(self._output) as folder:
            save_checkpoint(folder, config, self._model.tokenizer_file, self._learned, dtype)
        shutil.rmtree(self._unfinished)

    def _train_stage(
        self, stage: Stage, start: Weights, requests: list[Labelled], sample: Sampler
    ) -> Trainable:
        config, recipe, workers = self._config, self._recipe, self._workers
        trainable = Trainable(config, stage, start, recipe, workers.device)
        self._engines[stage] = trainable.engine
        validate = partial(self._validation, self._engines) if self._validation else None
        training = StageTraining(
            stage, requests, sample, validate, recipe, self._resources, workers
        )
        resume_point = ResumePoint(self._unfinished / f"{stage}.safetensors", self._digest)
        self.summary.stages[stage] = training.fit(trainable, resume_point)
        # Without a base to refer to, a checkpoint must hold every weight.
        own, is_enough = trainable.learned(), config.base or not recipe.lora_rank
        self._learned[stage] = own if is_enough else merge_adapters(start | own)
        return trainable


def _pairs_of_shortlist(
    stage_1: Engine, template: Template, request: Labelled, random: np.random.Generator
) -> Examples:
    shortlist: Ints = np.arange(len(request.labels))
    if len(shortlist) > DEFAULT_TOP_K:
        logits = stage_1(request.tokens.sequences)
        shortlist = np.argsort(-logits, kind="stable")[:DEFAULT_TOP_K]
    return pairwise_examples(request, shortlist, template, random)


def _trained_config(model: Model, data: Path, validation: Path | None, recipe: Recipe) -> Config:
    return msgspec.structs.replace(
        model.config,
        stages=tuple(Stage) if recipe.pairwise_epochs else model.config.stages,
        base=base_of(model) if recipe.lora_rank else None,
        training=asdict(recipe)
        | {
            "learning_rate": recipe.encoder_learning_rate,
            "data_sha256": sha256_of(data),
            "validation_sha256": validation and sha256_of(validation),
        },
    )
