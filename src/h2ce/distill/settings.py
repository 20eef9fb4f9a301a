"""A distilling run's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    max_loss: float = 1.0
    """In points of nDCG@5 and of top-1."""
    tokens: int = 2_000_000
    """The most that the model scores to teach the screen."""
    epochs: float = 2.0
    layers: int | None = None
    feed_forward: int | None = None
    learning_rate: float = 3e-4
    mixed_precision: bool = False
    seed: int = 0
    contenders: int | None = None
    """A count, in place of the fitted one."""
    contender_margin: float = 5.0
    """In logits. It goes with `contenders`."""
    step_candidates: int = 96
    """In one step of the optimiser. A GPU is mostly idle with so few."""
