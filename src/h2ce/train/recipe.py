"""The settings that decide a training run's result. A checkpoint records them."""

from dataclasses import dataclass

FULL_LEARNING_RATE = 1e-5
LORA_LEARNING_RATE = 3e-4


@dataclass(frozen=True)
class Recipe:
    epochs: float = 1.0
    pairwise_epochs: float = 1.0
    """0 trains no second stage."""
    batch_size: int = 4
    """Requests in one optimiser step."""
    lora_rank: int | None = None
    learning_rate: float | None = None
    """Of the encoder or its adapters."""
    head_learning_rate: float = 1e-3
    """Higher, because the numeric MLPs start from nothing."""
    dropout: float = 0.1
    mixed_precision: bool = False
    seed: int = 0

    @property
    def encoder_learning_rate(self) -> float:
        return self.learning_rate or (LORA_LEARNING_RATE if self.lora_rank else FULL_LEARNING_RATE)
