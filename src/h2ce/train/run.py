"""Train stage 1, then stage 2 on what stage 1 lets through, and publish the checkpoint."""

import shutil
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch

from h2ce.api.errors import InvalidRequestError, ModelError
from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.engines.base import Engine
from h2ce.models.checkpoint import CHECKPOINT_VERSION, Config, Model, base_of, save_checkpoint
from h2ce.models.head import with_scalar_fusion, with_second_side
from h2ce.models.lora import merge_adapters
from h2ce.models.weights import Weights
from h2ce.pipeline.arrays import Ints
from h2ce.pipeline.cascade import Cascade, Contenders
from h2ce.pipeline.layout import TWO_STAGES, Stage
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
from h2ce.train.fitting import USUAL_CONTENDERS, fit_contenders
from h2ce.train.held_out import FEWEST_JUDGED, HeldOut
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint, check_is_new, unfinished_folder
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
    check_is_new(output)
    with joined_workers(resources.device) as workers:
        console.quiet = not workers.leads
        run = _Run(model, data, validation, output, recipe, resources, workers)
        run.train()
        workers.totals(0)  # No worker is still reading a resume point when they are deleted.
        if workers.leads:
            run.fit_contenders()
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
        self._held_out = read_tokenized(validation, model.tokenizer) if validation else []
        self._validation = validation and Validation(self._held_out, model.layout, workers)
        self._config = _trained_config(model, data, validation, recipe)
        if validation and sha256_of(validation) == sha256_of(data):
            raise InvalidRequestError("validation needs requests that are not trained on")
        self._digest, self._unfinished = model.digest(self._config), unfinished_folder(output)
        self._engines: dict[Stage, Engine] = {}
        self._learned: dict[Stage, Weights] = {}
        self.summary = Summary.of(self._requests)
        self.summary.dropped_screen = Stage.SCREEN in model.config.stages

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

    def fit_contenders(self) -> None:
        if Stage.PAIRWISE not in self._config.stages:
            return
        contenders: Contenders | None = USUAL_CONTENDERS
        if len(self._held_out) >= FEWEST_JUDGED:
            layout = replace(self._model.layout, stages=self._config.stages)
            tokens, labels = zip(*self._held_out, strict=True)
            if (held_out := HeldOut(layout, self._engines, tokens, labels)).has_labels:
                contenders = fit_contenders(held_out)
        self.summary.cascade = Cascade(contenders)

    def publish(self) -> None:
        record, cascade = self._config.training | {"summary": self.summary}, self.summary.cascade
        config = msgspec.structs.replace(self._config, cascade=cascade, training=record)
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
    """Without the model's cascade, which was fitted to the weights as they were."""
    has_stage_2 = recipe.pairwise_epochs or Stage.PAIRWISE in model.config.stages
    return msgspec.structs.replace(
        model.config,
        version=CHECKPOINT_VERSION,
        stages=TWO_STAGES if has_stage_2 else (Stage.POINTWISE,),
        screen_encoder=None,
        cascade=None,
        distilling={},
        base=base_of(model) if recipe.lora_rank else None,
        training=asdict(recipe)
        | {
            "learning_rate": recipe.encoder_learning_rate,
            "data_sha256": sha256_of(data),
            "validation_sha256": validation and sha256_of(validation),
        },
    )
