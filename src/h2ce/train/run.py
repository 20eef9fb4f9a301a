"""Train stage 1, then stage 2 on what stage 1 lets through, and publish the checkpoint."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from h2ce.api.errors import InvalidRequestError, ModelError
from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.data.clicks import PositionBias
from h2ce.data.files.labels import LabelledRequest, read_labelled
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.records import note
from h2ce.engines.base import Engine
from h2ce.models.checkpoint import (
    CHECKPOINT_VERSION,
    CONFIG_FILE,
    Config,
    Model,
    base_of,
    save_cascade,
    save_checkpoint,
)
from h2ce.models.head import with_scalar_fusion, with_second_side
from h2ce.models.lora import merge_adapters
from h2ce.models.weights import Weights
from h2ce.pipeline.cascade import Cascade, Contenders, Screen
from h2ce.pipeline.formats.schema import DISTANCE_KEY, Format
from h2ce.pipeline.layout import TWO_STAGES, Stage
from h2ce.pipeline.sequences import Sequences
from h2ce.storage.publishing import published_folder
from h2ce.storage.versioned import read_versioned, sha256_of
from h2ce.terminal.progress import console
from h2ce.train.examples import (
    Examples,
    Labelled,
    in_groups,
    pairwise_examples,
    pointwise_examples,
    tokenized,
)
from h2ce.train.fitting import USUAL_CONTENDERS, fit_anchor, refit_contenders
from h2ce.train.held_out import HeldOut
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint, check_is_new, unfinished_folder
from h2ce.train.summary import Summary
from h2ce.train.trainable import Trainable
from h2ce.train.validation import Validation
from h2ce.train.workers import Workers, joined_workers

_SHORTLISTS = {"top-10": Contenders(DEFAULT_TOP_K, math.inf), "contenders": USUAL_CONTENDERS}
_OF_STAGE_2 = "pairwise_epochs", "pairs_from", "anchor"


def train(
    model: Model,
    data: Path,
    output: Path,
    recipe: Recipe,
    validation: Path | None = None,
    resources: Resources = Resources(),  # noqa: B008 (it is frozen)
    reading: Reading = AS_IT_IS,
) -> Summary:
    """Calling this again with the same arguments continues a run that was stopped."""
    if not (recipe.epochs or recipe.pairwise_epochs):
        raise ModelError("both stages have 0 epochs, so there is nothing to train")
    if model.has_new_head and not (recipe.epochs and recipe.head_learning_rate):
        raise ModelError(f"{model.source.name} has no scoring head, so stage 1 must learn one")
    is_new = recipe.pairwise_epochs and Stage.PAIRWISE not in model.config.stages
    if is_new and recipe.anchor and not recipe.head_learning_rate:
        raise ModelError("a new stage 2 starts from zero, so it needs a --head-learning-rate")
    if recipe.lower_case:
        preparation = msgspec.structs.replace(model.config.preparation, lower_case=True)
        model = replace(
            model, config=msgspec.structs.replace(model.config, preparation=preparation)
        )
    check_is_new(output)
    with joined_workers(resources.device) as workers:
        console.quiet = not workers.leads
        run = _Run(model, data, validation, output, recipe, resources, workers, reading)
        run.train()
        workers.totals(0)  # No worker is still reading a resume point when they are deleted.
        if workers.leads:
            run.fit_cascade()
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
        reading: Reading,
    ) -> None:
        self._model, self._output, self._recipe = model, output, recipe
        self._resources, self._workers = resources, workers
        given = None if recipe.position_bias is None else PositionBias(recipe.position_bias)
        reading, self._held_out = reading.for_format(model.config.format), list[Labelled]()
        console.print(f"Reading {data}")
        requests, bias = read_labelled(data, given, reading)
        if bias:
            console.print(str(bias))
        elif given:
            raise InvalidRequestError(f"--position-bias is for clicks, and {data} has labels")
        _note_absent_fields(data, requests, model.config.format)
        self._requests = tokenized(data, requests, model.tokenizer)
        self._groups = in_groups(requests, is_a_log=bool(bias))
        judgements = [each.judgements for each in self._requests]
        if recipe.pairwise_epochs and not any(each.has_order for each in judgements):
            raise InvalidRequestError(
                f"no request in {data} has two different labels, so stage 2 has no order to learn"
            )
        if validation:
            requests, _ = read_labelled(validation, bias or given, reading)
            self._held_out = tokenized(validation, requests, model.tokenizer)
        self._config = _trained_config(model, data, validation, recipe)
        self._layout = replace(model.layout, stages=self._config.stages, anchor=self._config.anchor)
        self._validation = validation and Validation(self._held_out, self._layout, workers)
        if validation and sha256_of(validation) == sha256_of(data):
            raise InvalidRequestError("validation needs requests that are not trained on")
        self._fingerprint, self._unfinished = reading.fingerprint, unfinished_folder(output)
        self._engines: dict[Stage, Engine] = {}
        self._learned: dict[Stage, Weights] = {}
        self.summary = Summary.of(judgements)
        self.summary.position_bias, self.summary.anchor = bias, self._config.anchor

    def train(self) -> None:
        given = self._model.weights
        start = given[Stage.POINTWISE]
        if self._recipe.fusion == "scalar":
            start = with_scalar_fusion(start)
        # Now, and not at the first save, if it cannot be made.
        self._unfinished.mkdir(parents=True, exist_ok=True)
        first = self._train_stage(Stage.POINTWISE, start, self._groups, self._singles)
        if self._model.has_new_head and not self.summary.stages[Stage.POINTWISE].kept_step:
            raise ModelError(
                "no step did better in validation than the untrained head; train for longer, or "
                "with a higher --learning-rate"
            )
        if Stage.PAIRWISE in self._config.stages:
            self._train_stage(
                Stage.PAIRWISE,
                given.get(Stage.PAIRWISE)
                or with_second_side(start | first.learned(), self._config.anchor > 0),
                [each for each in self._requests if each.judgements.has_order],
                partial(self._pairs, first.engine),
            )

    def fit_cascade(self) -> None:
        screen = _lasting_screen(self._model) if self.summary.position_bias else None
        self.summary.dropped_screen = Stage.SCREEN in self._model.config.stages and not screen
        if Stage.PAIRWISE in self._config.stages:
            self.summary.cascade = Cascade(self._fit_stage_2(), screen)
        elif screen:
            self.summary.cascade = Cascade(None, screen)

    def _fit_stage_2(self) -> Contenders | None:
        own, summary = (self._model.config.cascade or Cascade()).contenders, self.summary
        # A stage 2 that was of no use may be of some, now that it has been trained.
        is_own = own and (own.count or not self._recipe.pairwise_epochs)
        given = replace(own, loss=None) if own and is_own else USUAL_CONTENDERS
        judged = [each for each in self._held_out if each.judgements.has_positive]
        tokens, judgements = [each.tokens for each in judged], [each.judgements for each in judged]
        held_out = HeldOut(self._layout, self._engines, tokens, judgements)
        summary.is_stage_2_judged = held_out.can_judge
        if not held_out.can_judge:
            return given
        if self._recipe.anchor:
            summary.anchor = fit_anchor(held_out, given if held_out.has_clicks else None)
        stays = given if is_own or held_out.has_clicks else None
        return refit_contenders(held_out.anchored(summary.anchor), stays)

    def publish(self) -> None:
        record = self._config.training | {"summary": (summary := self.summary)}
        config = msgspec.structs.replace(self._config, anchor=summary.anchor, training=record)
        stage_1 = self._model.weights[Stage.POINTWISE] | self._learned[Stage.POINTWISE]
        with published_folder(self._output) as folder:
            save_checkpoint(folder, config, self._model.tokenizer_file, self._learned)
            save_cascade(folder, config, summary.cascade, self._model, stage_1)
        shutil.rmtree(self._unfinished)

    def _train_stage[Request](
        self,
        stage: Stage,
        start: Weights,
        requests: list[Request],
        sample: Callable[[list[Request], list[np.random.Generator]], Iterable[Examples]],
    ) -> Trainable:
        config, recipe, workers = self._config, self._recipe, self._workers
        trainable = Trainable(config, stage, start, recipe, workers.device)
        self._engines[stage] = trainable.engine
        validate = partial(self._validation, self._engines) if self._validation else None
        training = StageTraining(
            stage, requests, sample, validate, recipe, self._resources, workers
        )
        self.summary.stages[stage] = training.fit(trainable, self._resume_point(stage))
        # Without a base to refer to, a checkpoint must hold every weight.
        own, is_enough = trainable.learned(), config.base or not recipe.lora_rank
        self._learned[stage] = own if is_enough else merge_adapters(start | own)
        return trainable

    def _resume_point(self, stage: Stage) -> ResumePoint:
        """Stage 1's holds whatever stage 2's options are. Stage 2 has one for each set of those."""
        config, training = self._config, self._config.training
        if stage is Stage.POINTWISE:
            training = {key: value for key, value in training.items() if key not in _OF_STAGE_2}
        digest = self._model.digest(config.format, config.base, training, self._fingerprint)
        name = stage if stage is Stage.POINTWISE else f"{stage}-{digest[:16]}"
        return ResumePoint(self._unfinished / f"{name}.safetensors", digest)

    def _singles(
        self, groups: list[list[int]], randoms: list[np.random.Generator]
    ) -> Iterator[Examples]:
        for group, random in zip(groups, randoms, strict=True):
            yield from (pointwise_examples(self._requests[index], random) for index in group)

    def _pairs(
        self, stage_1: Engine, requests: list[Labelled], randoms: list[np.random.Generator]
    ) -> Iterator[Examples]:
        """Stage 1 scores a whole step's requests at once."""
        rule = _SHORTLISTS[self._recipe.pairs_from]
        sequences = [each.tokens.sequences for each in requests]
        logits = iter(stage_1(Sequences.concatenate(sequences)) if sequences else ())
        for request, random in zip(requests, randoms, strict=True):
            own = np.fromiter(logits, np.float32, len(request.judgements.labels))
            within = np.count_nonzero(own >= own.max() - rule.margin)
            shortlist = np.argsort(-own, kind="stable")[: np.clip(within, 2, rule.count)]
            yield pairwise_examples(request, shortlist, self._config.anchor * own, random)


def _note_absent_fields(path: Path, requests: Sequence[LabelledRequest], format: Format) -> None:
    """A misspelt key would leave its field unlearned, and the run would look like a success."""
    absent = {field.key for field in format.fields} - {DISTANCE_KEY}
    for each in requests:
        absent.difference_update(*each.request.candidates)
    if absent:
        note(path, f"no candidate has {', '.join(sorted(absent))}, so nothing of that is learned")


def _lasting_screen(model: Model) -> Screen | None:
    """A log's pages are too short to fit a screen on, so training on one keeps the model's own.

    It must still read what stage 1 reads, or it would drop places for want of a new field.
    """
    if not (screen := (model.config.cascade or Cascade()).screen):
        return None
    stored = read_versioned(model.source.folder / CONFIG_FILE, Config, CHECKPOINT_VERSION)
    is_alike = (stored.format, stored.preparation) == (
        model.config.format,
        model.config.preparation,
    )
    return screen if is_alike else None


def _trained_config(model: Model, data: Path, validation: Path | None, recipe: Recipe) -> Config:
    """Without the model's cascade, which was fitted to the weights as they were."""
    has_stage_2 = recipe.pairwise_epochs or Stage.PAIRWISE in model.config.stages
    return msgspec.structs.replace(
        model.config,
        version=CHECKPOINT_VERSION,
        stages=TWO_STAGES if has_stage_2 else (Stage.POINTWISE,),
        screen_encoder=None,
        cascade=None,
        anchor=recipe.anchor if recipe.pairwise_epochs else model.config.anchor,
        distilling={},
        base=base_of(model) if recipe.lora_rank else None,
        training=asdict(recipe)
        | {
            "learning_rate": recipe.encoder_learning_rate,
            "data_sha256": sha256_of(data),
            "validation_sha256": validation and sha256_of(validation),
        },
    )
