"""An MLP for each number, their fusion with the text to a logit, and how a new head starts."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from h2ce.api.errors import ModelError
from h2ce.models.weights import Weights

NUMBER_WIDTH = 256
FEATURES = 2
"""For each number: its transformed value, and whether it is present."""


def _number_mlp(sides: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(sides * FEATURES, NUMBER_WIDTH),
        nn.GELU(),
        nn.Linear(NUMBER_WIDTH, NUMBER_WIDTH),
        nn.GELU(),
    )


class Head(nn.Module):
    """Latent fusion. With no channels it is XLM-R's head, or BERT's pooler and classifier."""

    def __init__(self, width: int, channels: int, sides: int) -> None:
        super().__init__()
        self.numbers = nn.ModuleList(_number_mlp(sides) for _ in range(channels))
        self.fuse = nn.Linear(width + channels * NUMBER_WIDTH, width)
        self.logit = nn.Linear(width, 1)

    def forward(self, cls: Tensor, numbers: Tensor) -> Tensor:
        return self.from_latents(cls, self.latents(numbers))

    def from_latents(self, cls: Tensor, latents: list[Tensor]) -> Tensor:
        fused = self.fuse(torch.cat([cls.float(), *latents], dim=-1))
        logits: Tensor = self.logit(torch.tanh(fused))
        return logits.squeeze(-1)

    def latents(self, numbers: Tensor) -> list[Tensor]:
        return [mlp(numbers[..., i, :].flatten(-2)) for i, mlp in enumerate(self.numbers)]


class ScalarHead(Head):
    """The paper's weaker baseline: text and each number add a term, and so cannot interact."""

    def __init__(self, width: int, channels: int, sides: int) -> None:
        super().__init__(width, channels, sides)
        self.fuse = nn.Linear(width, width)
        self.terms = nn.Linear(channels * NUMBER_WIDTH, 1, bias=False)

    def from_latents(self, cls: Tensor, latents: list[Tensor]) -> Tensor:
        of_text = self.logit(torch.tanh(self.fuse(cls.float())))
        logits: Tensor = of_text + self.terms(torch.cat(latents, dim=-1))
        return logits.squeeze(-1)


def head_of(weights: Mapping[str, Tensor]) -> type[Head]:
    return ScalarHead if "head.terms.weight" in weights else Head


def with_number_channels(plain: Weights, channels: int) -> Weights:
    """Add untrained MLPs behind zero fusion weights, so every score stays as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        mlps = nn.ModuleList(_number_mlp(sides=1) for _ in range(channels))
    widened = nn.functional.pad(plain["head.fuse.weight"], (0, channels * NUMBER_WIDTH))
    return plain | mlps.state_dict(prefix="head.numbers.") | {"head.fuse.weight": widened}


def without_numbers(weights: Weights) -> Weights:
    """What is left is a plain cross-encoder."""
    fuse = weights["head.fuse.weight"]
    kept = {k: v for k, v in weights.items() if not k.startswith(("head.numbers.", "head.terms."))}
    return kept | {"head.fuse.weight": fuse[:, : len(fuse)]}


def with_second_side(pointwise: Weights) -> Weights:
    """Start a pairwise stage from a pointwise one, its MLPs reading A's value less B's.

    From zero weights, B's numbers would take hundreds of steps to count as much as A's.
    """
    first_layers = {
        name: torch.cat([weight, weight * weight.new_tensor([-1, 0])], dim=1)
        for name, weight in pointwise.items()
        if name.startswith("head.numbers.") and name.endswith(".0.weight")
    }
    b_typed_as_a = pointwise["encoder.types.weight"][[0, 1, 1]]
    return pointwise | first_layers | {"encoder.types.weight": b_typed_as_a}


def with_scalar_fusion(latent: Weights) -> Weights:
    """For numeric channels that are still untrained, so every score stays as it was."""
    fuse = latent["head.fuse.weight"]
    of_text, of_numbers = fuse[:, : len(fuse)], fuse[:, len(fuse) :]
    if not of_numbers.numel() or of_numbers.any():
        raise ModelError("scalar fusion needs a plain cross-encoder, and a format with numbers")
    terms = fuse.new_zeros(1, of_numbers.shape[1])
    return latent | {"head.fuse.weight": of_text.contiguous(), "head.terms.weight": terms}
