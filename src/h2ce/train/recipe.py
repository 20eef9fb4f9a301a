"""A training run's settings."""

from dataclasses import dataclass
from typing import Literal

FULL_LEARNING_RATE = 1e-5
LORA_LEARNING_RATE = 3e-4

Fusion = Literal["latent", "scalar"]
PairsFrom = Literal["top-10", "contenders"]


@dataclass(frozen=True)
class Recipe:
    """What decides the result. A checkpoint records it, and a resumed run must repeat it."""

    epochs: float = 1.0
    pairwise_epochs: float = 1.0
    """A stage with 0 epochs stays as it was given, so a model with no stage 2 gets none."""
    batch_size: int = 4
    """Requests in one optimiser step, over all processes together."""
    lora_rank: int | None = None
    learning_rate: float | None = None
    """Of the encoder or its adapters."""
    head_learning_rate: float = 1e-3
    """Higher, because the numeric MLPs start from nothing."""
    order_weight: float = 0.0
    """Of stage 1's loss on the order within a request. The paper has none."""
    pairs_from: PairsFrom = "top-10"
    anchor: float = 1.0
    """The weight of stage 1's difference, to which stage 2 learns corrections. The paper's is 0."""
    position_bias: float | None = None
    """Of a click log. None estimates it."""
    lower_case: bool = False
    """From now on, the model reads all text in lower case."""
    fusion: Fusion = "latent"
    dropout: float = 0.1
    mixed_precision: bool = False
    validations: int = 4
    """In each stage, evenly spaced, besides one before the first step."""
    seed: int = 0

    @property
    def encoder_learning_rate(self) -> float:
        return self.learning_rate or (LORA_LEARNING_RATE if self.lora_rank else FULL_LEARNING_RATE)


@dataclass(frozen=True)
class Resources:
    """What a run may spend. A resumed run may change these, say after running out of memory."""

    device: str = "cpu"
    pass_tokens: int = 8192
    """A step's gradients add up over passes of this size, or of one request if that is more."""
    gradient_checkpointing: bool = False
    save_every_seconds: float = 300
