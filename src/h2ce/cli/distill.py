from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from h2ce.api.limits import DEFAULT_TOP_K
from h2ce.cli import options
from h2ce.cli.options import above_zero, finite
from h2ce.distill.settings import Settings
from h2ce.train.recipe import Resources


def distill(
    model: options.Model,
    requests: Annotated[
        Path,
        Argument(exists=True, dir_okay=False, help="Requests like those that you serve."),
    ],
    output: options.NewCheckpoint,
    format: options.Format = None,
    student: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Start from this smaller model, or its screen. It needs the same tokenizer.",
            show_default="the model's own screen, or else its first layers",
        ),
    ] = None,
    validation: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="Requests on which to measure the loss.",
            show_default="a fifth of the queries",
        ),
    ] = None,
    max_loss: Annotated[
        float,
        Option(
            min=0, callback=finite, help="The quality to give up for speed, in points of nDCG@5."
        ),
    ] = Settings.max_loss,
    contenders: Annotated[
        int | None,
        Option(
            min=0,
            max=DEFAULT_TOP_K,
            help="The most candidates that stage 2 compares.",
            show_default="fitted",
        ),
    ] = None,
    contender_margin: Annotated[
        float,
        Option(min=0, callback=finite, help="A contender's greatest distance from the best logit."),
    ] = Settings.contender_margin,
    tokens: Annotated[
        int, Option(min=1, help="The most tokens that the screen learns from.")
    ] = Settings.tokens,
    epochs: Annotated[
        float, Option(callback=above_zero, help="How often the screen reads those tokens.")
    ] = Settings.epochs,
    layers: Annotated[
        int | None,
        Option(
            min=1,
            help="The screen's depth.",
            show_default="a third of the model's and at least 3, or all of a student's",
        ),
    ] = None,
    feed_forward: Annotated[
        int | None,
        Option(
            min=1,
            help="Units in each of its feed-forwards.",
            show_default="the model's width, or all of a student's",
        ),
    ] = None,
    step_candidates: Annotated[
        int, Option(min=1, help="Candidates in one training step. Give a GPU 512.")
    ] = Settings.step_candidates,
    learning_rate: Annotated[float, Option(callback=above_zero)] = Settings.learning_rate,
    mixed_precision: options.MixedPrecision = Settings.mixed_precision,
    seed: Annotated[int, Option(min=0)] = Settings.seed,
    device: options.TrainingDevice = Resources.device,
    save_every: options.SaveEvery = 60,
    places: options.Places = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Make a model faster, by giving it a screen. Run the command again to resume."""
    from h2ce.distill.run import distill
    from h2ce.distill.student import load_student
    from h2ce.models.checkpoint import load_model
    from h2ce.terminal.progress import console

    settings = Settings(
        max_loss,
        tokens,
        epochs,
        layers,
        feed_forward,
        learning_rate,
        mixed_precision,
        seed,
        contenders,
        contender_margin,
        step_candidates,
    )
    reading = options.reading(column, encoding, places)
    teacher = load_model(model, format)
    start = None if student is None else load_student(student, teacher)
    pass_tokens = Resources.pass_tokens * (1 if device == "cpu" else 4)  # A screen is small.
    resources = Resources(device, pass_tokens, save_every_seconds=save_every)
    report = distill(teacher, requests, output, settings, start, validation, resources, reading)
    if report:
        print(*report.lines(), sep="\n", flush=True)
    console.print(f"Wrote the checkpoint to {output}.")
