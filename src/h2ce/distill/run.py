"""Teach a screen, fit the cascade on held-out requests, and publish the checkpoint."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import Device
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.distill.report import Report
from h2ce.distill.requests import FEWEST_CANDIDATES, FEWEST_QUERIES, Split
from h2ce.distill.settings import Settings
from h2ce.distill.student import matching_loss, new_screen
from h2ce.distill.teacher import taught
from h2ce.engines.base import Engine
from h2ce.engines.torch import frozen_engine, torch_device, torch_engine
from h2ce.models.checkpoint import (
    CHECKPOINT_VERSION,
    Model,
    save_cascade,
    save_checkpoint,
    weights_file,
)
from h2ce.models.weights import Weights
from h2ce.pipeline.cascade import Cascade, Contenders, Screen
from h2ce.pipeline.layout import TWO_STAGES, Stage
from h2ce.storage.publishing import published_folder
from h2ce.storage.versioned import sha256_of
from h2ce.terminal.progress import console
from h2ce.train.examples import Examples
from h2ce.train.fitting import fit_screen, refit_contenders
from h2ce.train.held_out import HeldOut
from h2ce.train.loop import StageTraining
from h2ce.train.recipe import Recipe, Resources
from h2ce.train.resume import ResumePoint, check_is_new, unfinished_folder
from h2ce.train.trainable import Trainable
from h2ce.train.workers import Workers


def distill(
    model: Model,
    requests: Path,
    output: Path,
    settings: Settings = Settings(),  # noqa: B008 (it is frozen)
    student: Model | None = None,
    validation: Path | None = None,
    resources: Resources = Resources(),  # noqa: B008
    reading: Reading = AS_IT_IS,
) -> Report | None:
    """Calling this again continues a run that was stopped, from all that its settings share.

    There is no report if no requests could be held out.
    """
    check_is_new(output)
    device, work = Device.named(resources.device), unfinished_folder(output)
    workers = Workers(torch_device(device))
    if Stage.SCREEN in model.config.stages and not (settings.layers or settings.feed_forward):
        student = student or model
    model = _with_screen(model, student, settings)
    given, reading = _given_screen(model, student), reading.for_format(model.config.format)
    console.print(f"Reading {requests}")
    split = Split.of(requests, validation, settings.seed, reading, has_screen=bool(given))
    judging, judgements = split.judging(model.tokenizer), split.judgements(model.config.format.keys)
    data = [sha256_of(path) for path in (requests, validation) if path]
    engines = {stage: _engine(model, stage, device, settings) for stage in model.config.stages[1:]}
    work.mkdir(parents=True, exist_ok=True)
    if split.teaching:
        lessons = split.lessons(model.tokenizer, settings.tokens, settings.seed)
        scoring = model.digest(
            model.config.format, data, reading.fingerprint, settings.tokens, settings.seed
        )
        learning = (student or model).digest(
            scoring, replace(settings, max_loss=0, contenders=None, contender_margin=0)
        )
        path = work / f"logits-{scoring[:16]}.npy"
        examples = taught(engines[Stage.POINTWISE], lessons, path, resources.save_every_seconds)
        resume_point = ResumePoint(work / f"screen-{learning[:16]}.safetensors", learning)
        model.weights[Stage.SCREEN] |= _learn(
            model, examples, settings, resources, workers, resume_point
        )
    else:
        console.print(f"It takes {FEWEST_QUERIES} queries to teach a screen, so it stays as it is.")
    engines[Stage.SCREEN] = _engine(model, Stage.SCREEN, device, settings)

    held_out = HeldOut(model.layout, engines, judging, judgements)
    cascade = _fit(held_out, given, settings)
    if cascade.screen is None:
        none = (
            f"no screen saves work within a loss of {settings.max_loss:g}. Give more requests, "
            f"--tokens or --layers, or a higher --max-loss; the work so far is kept in {work}"
        )
        if cascade.contenders is None:
            raise ModelError(none)
        console.print(f"h2ce: {none}. {output} has contenders alone; delete it to try again.")
    elif cascade.screen is given:
        console.print(
            f"The screen still passes on its best {given.share:.0%}. Another share must be shown "
            f"to do, on at least {FEWEST_QUERIES} queries with {FEWEST_CANDIDATES} candidates each."
        )
    report = Report.of(held_out, cascade) if judging else None
    made_from = {"student": student and student.source.label, "data_sha256": data, "report": report}
    _publish(model, cascade, asdict(settings) | made_from, output)
    if cascade.screen:
        shutil.rmtree(work)
    return report


def _given_screen(model: Model, student: Model | None) -> Screen | None:
    """The share of the screen that teaching starts from, if that reads what the model reads."""
    if student is None or not (screen := (student.config.cascade or Cascade()).screen):
        return None
    theirs, ours = ((each.config.format, each.config.screen_encoder) for each in (student, model))
    return replace(screen, cost=model.layout.cost(Stage.SCREEN)) if theirs == ours else None


def _engine(model: Model, stage: Stage, device: Device, settings: Settings) -> Engine:
    """On a GPU, 16 bits mean the engine that will serve."""
    if device.kind == "cuda" and settings.mixed_precision:
        return torch_engine(model.scorer(stage), model.layout.row_shape(stage), "fp16", device)
    return frozen_engine(model.scorer(stage), torch_device(device), settings.mixed_precision)


def _with_screen(model: Model, student: Model | None, settings: Settings) -> Model:
    """An untrained one, in place of any that the model has."""
    shape, weights = new_screen(model, student, settings)
    cost = round(shape.products_for_a_token / model.config.encoder.products_for_a_token, 4)
    own = {stage: model.weights[stage] for stage in TWO_STAGES if stage in model.weights}
    config = msgspec.structs.replace(
        model.config,
        stages=(Stage.SCREEN, *own),
        screen_encoder=shape,
        cascade=replace(model.config.cascade or Cascade(), screen=Screen(1, cost)),
    )
    return replace(model, config=config, weights={Stage.SCREEN: weights} | own)


def _learn(
    model: Model,
    lessons: list[Examples],
    settings: Settings,
    resources: Resources,
    workers: Workers,
    resume_point: ResumePoint,
) -> Weights:
    """As they will be stored, in FP16, so that the cascade is fitted to what is served."""
    size = np.mean([len(lesson.targets) for lesson in lessons])
    recipe = Recipe(
        epochs=settings.epochs,
        batch_size=max(1, round(settings.step_candidates / size)),
        learning_rate=settings.learning_rate,
        dropout=0,
        mixed_precision=settings.mixed_precision,
        seed=settings.seed,
    )
    stage = Stage.SCREEN
    trainable = Trainable(model.config, stage, model.weights[stage], recipe, workers.device)
    training = StageTraining(
        stage, lessons, lambda own, _: own, None, recipe, resources, workers, matching_loss
    )
    training.fit(trainable, resume_point)
    return {name: tensor.half().float() for name, tensor in trainable.learned().items()}


def _fit(held_out: HeldOut, given: Screen | None, settings: Settings) -> Cascade:
    layout, max_loss = held_out.layout, settings.max_loss
    contenders = (layout.cascade or Cascade()).contenders
    if Stage.PAIRWISE not in layout.stages:
        contenders = None
    elif settings.contenders is not None:
        contenders = Contenders(settings.contenders, settings.contender_margin)
    elif held_out.requests:
        loses_too_much = contenders and max(contenders.loss or [0]) > max_loss
        contenders = refit_contenders(held_out, None if loses_too_much else contenders, max_loss)
    if not held_out.requests:
        return Cascade(contenders, given)
    cost = layout.cost(Stage.SCREEN)
    return Cascade(contenders, fit_screen(held_out, contenders, cost, max_loss, given))


def _publish(model: Model, cascade: Cascade, record: dict[str, object], output: Path) -> None:
    """The model's own stages stay the same to the bit."""
    config = msgspec.structs.replace(model.config, version=CHECKPOINT_VERSION, distilling=record)
    with published_folder(output) as folder:
        for stage in config.stages[1:]:
            if (stored := model.source.folder / weights_file(stage)).exists():
                shutil.copyfile(stored, folder / stored.name)
            else:
                save_checkpoint(folder, config, model.tokenizer_file, {stage: model.weights[stage]})
        save_cascade(folder, config, cascade, model, model.weights[Stage.POINTWISE])
