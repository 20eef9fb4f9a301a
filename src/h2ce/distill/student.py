"""Where a screen starts, and what it learns: stage 1's logits, and their order within a request."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss, kl_div

from h2ce.api.errors import ModelError
from h2ce.distill.settings import Settings
from h2ce.models.attention import MASKED
from h2ce.models.checkpoint import CONFIG_FILE, Model, load_model
from h2ce.models.encoder import EncoderShape, cut_down
from h2ce.models.head import with_channels, without_numbers
from h2ce.models.hub import locate
from h2ce.models.lora import merge_adapters
from h2ce.models.weights import Weights
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.vocabulary import Vocabulary
from h2ce.train.examples import Examples

_FEWEST_LAYERS = 3


def load_student(name: str, model: Model) -> Model:
    """A plain encoder, or a checkpoint of any format, will do, since it is taught the model's."""
    is_plain = not (locate(name).folder / CONFIG_FILE).exists()
    return load_model(name, model.config.format if is_plain else None, to_train=True)


def new_screen(
    model: Model, student: Model | None, settings: Settings
) -> tuple[EncoderShape, Weights]:
    """The student's own screen, or its stage 1, or else the first layers of the model's."""
    source, stage = (student, student.config.stages[0]) if student else (model, Stage.POINTWISE)
    whole, weights = source.config.encoder_of(stage), merge_adapters(source.weights[stage])
    if source.config.format != model.config.format:
        weights = with_channels(without_numbers(weights), (), model.config.format.channels)
    if student is not None:
        _check_reads_alike(model, student)
    # For the same arithmetic, depth matters far more to a screen than its feed-forward does.
    layers = min(whole.layers, max(_FEWEST_LAYERS, whole.layers // 3))
    usual = (
        whole
        if student
        else replace(whole, layers=layers, feed_forward=min(whole.width, whole.feed_forward))
    )
    shape = replace(
        whole,
        layers=settings.layers or usual.layers,
        feed_forward=settings.feed_forward or usual.feed_forward,
    )
    if shape.layers > whole.layers or shape.feed_forward > whole.feed_forward:
        raise ModelError(
            f"--layers and --feed-forward can take no more than {source.source.name} has: "
            f"{_size_of(whole)}"
        )
    if 2 * shape.products_for_a_token > model.config.encoder.products_for_a_token:
        raise ModelError(
            f"a screen of {_size_of(shape)} would cost over half as much as the model, which has "
            f"{_size_of(model.config.encoder)}; give fewer --layers, or a smaller --student"
        )
    return shape, cut_down(weights, shape)


def matching_loss(logits: Tensor, lessons: Sequence[Examples], weight: float, _: float) -> Tensor:
    """The divergence weighs a candidate by the teacher's chance that it is the best of its lesson.

    So the error that costs most is the one that matters in a screen: missing a right answer.
    """
    taught = logits.new_tensor(np.concatenate([lesson.targets for lesson in lessons]))
    sizes = np.array([len(lesson.targets) for lesson in lessons])
    filled = torch.from_numpy(np.arange(sizes.max()) < sizes[:, None]).to(logits.device)
    table = logits.new_full(filled.shape, MASKED)
    ours, theirs = (table.masked_scatter(filled, each).log_softmax(1) for each in (logits, taught))
    divergence = kl_div(ours, theirs, reduction="sum", log_target=True) * len(logits) / len(lessons)
    distance = huber_loss(logits, taught, reduction="sum")
    return weight * (distance + divergence)


def _check_reads_alike(model: Model, student: Model) -> None:
    """A screen is given the very ids that stage 1 is."""
    if not Vocabulary(model.tokenizer_file).has_the_ids_of(Vocabulary(student.tokenizer_file)):
        raise ModelError(
            f"a student needs the model's tokenizer, and {student.source.name} has another"
        )
    if student.config.encoder.positions < model.config.max_tokens:
        raise ModelError(
            f"{student.source.name} reads {student.config.encoder.positions} tokens, and the model "
            f"{model.config.max_tokens:,}; set `max_tokens` in a format file of your own"
        )


def _size_of(shape: EncoderShape) -> str:
    return f"{shape.layers} layers, {shape.width} wide, with a feed-forward of {shape.feed_forward}"
