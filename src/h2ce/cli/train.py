from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from h2ce.cli import options
from h2ce.cli.options import above_zero, finite
from h2ce.train.recipe import (
    FULL_LEARNING_RATE,
    LORA_LEARNING_RATE,
    Fusion,
    PairsFrom,
    Recipe,
    Resources,
)


def train(
    model: options.Model,
    data: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="Labelled requests, or a click log.")
    ],
    output: options.NewCheckpoint,
    format: options.Format = None,
    validation: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="Held-out requests. They choose the step, the anchor and the contenders.",
        ),
    ] = None,
    validations: Annotated[
        int, Option(min=1, help="How often each stage is validated.")
    ] = Recipe.validations,
    epochs: Annotated[
        float,
        Option(min=0, callback=finite, help="Passes over the data in stage 1; 0 leaves it as is."),
    ] = Recipe.epochs,
    pairwise_epochs: Annotated[
        float,
        Option(min=0, callback=finite, help="The same in stage 2; 0 leaves it as is, or absent."),
    ] = Recipe.pairwise_epochs,
    batch_size: Annotated[
        int, Option(min=1, help="Requests in a step, over all processes.")
    ] = Recipe.batch_size,
    lora_rank: Annotated[
        int | None, Option(min=1, help="Train adapters of this rank, not every weight.")
    ] = None,
    learning_rate: Annotated[
        float | None,
        Option(
            callback=above_zero,
            help="For the encoder.",
            show_default=f"{FULL_LEARNING_RATE}, or {LORA_LEARNING_RATE} for adapters",
        ),
    ] = None,
    head_learning_rate: Annotated[
        float, Option(min=0, help="For the numeric MLPs and the fusion.")
    ] = Recipe.head_learning_rate,
    order_weight: Annotated[
        float, Option(min=0, help="Add a loss on the order within a request to stage 1's.")
    ] = Recipe.order_weight,
    pairs_from: Annotated[
        PairsFrom, Option(help="Where stage 2's examples come from. The paper's is top-10.")
    ] = Recipe.pairs_from,
    anchor: Annotated[
        float,
        Option(
            min=0,
            max=100,
            callback=finite,
            help="The weight of stage 1's opinion in stage 2. The paper's is 0.",
        ),
    ] = Recipe.anchor,
    position_bias: options.PositionBias = None,
    lower_case: Annotated[
        bool, Option("--lower-case", help="Have the model read all text in lower case.")
    ] = Recipe.lower_case,
    fusion: Annotated[
        Fusion, Option(help="scalar is the paper's weaker baseline.")
    ] = Recipe.fusion,
    dropout: Annotated[float, Option(min=0, max=0.9)] = Recipe.dropout,
    mixed_precision: options.MixedPrecision = Recipe.mixed_precision,
    seed: Annotated[int, Option(min=0)] = Recipe.seed,
    device: options.TrainingDevice = Resources.device,
    pass_tokens: Annotated[
        int, Option(min=1, help="A step accumulates gradients over passes of this many tokens.")
    ] = Resources.pass_tokens,
    gradient_checkpointing: Annotated[
        bool, Option("--gradient-checkpointing", help="Recompute activations, to save memory.")
    ] = Resources.gradient_checkpointing,
    save_every: options.SaveEvery = Resources.save_every_seconds,
    places: options.Places = None,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Train both stages on labels or clicks. Repeat the command to resume a stopped run."""
    from h2ce.models.checkpoint import load_model
    from h2ce.terminal.progress import console
    from h2ce.train.run import train

    recipe = Recipe(
        epochs=epochs,
        pairwise_epochs=pairwise_epochs,
        batch_size=batch_size,
        lora_rank=lora_rank,
        learning_rate=learning_rate,
        head_learning_rate=head_learning_rate,
        order_weight=order_weight,
        pairs_from=pairs_from,
        anchor=anchor,
        position_bias=position_bias,
        lower_case=lower_case,
        fusion=fusion,
        dropout=dropout,
        mixed_precision=mixed_precision,
        validations=validations,
        seed=seed,
    )
    resources = Resources(device, pass_tokens, gradient_checkpointing, save_every)
    reading = options.reading(column, encoding, places)
    start = load_model(model, format, to_train=True)
    summary = train(start, data, output, recipe, validation, resources, reading)
    console.print(*summary.lines(), f"Wrote the checkpoint to {output}.", sep="\n")
