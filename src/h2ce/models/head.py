"""An MLP for each number, their fusion with the text to a logit, and how a new head starts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from h2ce.api.errors import ModelError
from h2ce.models.encoder import Activation, EncoderShape
from h2ce.models.weights import Weights

NUMBER_WIDTH = 256
FEATURES = 2
"""For each number: its transformed value, and whether it is present."""
_ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "identity": nn.Identity,
}


@contextmanager
def _seeded() -> Iterator[None]:
    """A resumed run, and each of several workers, must start from the same weights."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def _number_mlp(sides: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(sides * FEATURES, NUMBER_WIDTH),
        nn.GELU(),
        nn.Linear(NUMBER_WIDTH, NUMBER_WIDTH),
        nn.GELU(),
    )


class Head(nn.Module):
    """Latent fusion. With no channels it is the backbone's own head."""

    def __init__(self, shape: EncoderShape, channels: int, sides: int) -> None:
        super().__init__()
        width, epsilon = shape.width, shape.head_norm_epsilon
        self.numbers = nn.ModuleList(_number_mlp(sides) for _ in range(channels))
        self.fuse = nn.Linear(width + channels * NUMBER_WIDTH, width)
        self.activation = _ACTIVATIONS[shape.head_activation]()
        self.norm = nn.Identity() if epsilon is None else nn.LayerNorm(width, epsilon)
        self.logit = nn.Linear(width, 1)

    def forward(self, pooled: Tensor, numbers: Tensor) -> Tensor:
        return self.from_latents(pooled, self.latents(numbers))

    def from_latents(self, pooled: Tensor, latents: list[Tensor]) -> Tensor:
        fused = self.fuse(torch.cat([pooled.float(), *latents], dim=-1))
        logits: Tensor = self.logit(self.norm(self.activation(fused)))
        return logits.squeeze(-1)

    def latents(self, numbers: Tensor) -> list[Tensor]:
        return [mlp(numbers[..., i, :].flatten(-2)) for i, mlp in enumerate(self.numbers)]


class ScalarHead(Head):
    """The paper's weaker baseline: text and each number add a term, and so cannot interact."""

    def __init__(self, shape: EncoderShape, channels: int, sides: int) -> None:
        super().__init__(shape, channels, sides)
        self.fuse = nn.Linear(shape.width, shape.width)
        self.terms = nn.Linear(channels * NUMBER_WIDTH, 1, bias=False)

    def from_latents(self, pooled: Tensor, latents: list[Tensor]) -> Tensor:
        terms: Tensor = self.terms(torch.cat(latents, dim=-1))
        return super().from_latents(pooled, []) + terms.squeeze(-1)


def head_of(weights: Mapping[str, Tensor]) -> type[Head]:
    return ScalarHead if "head.terms.weight" in weights else Head


def with_new_head(encoder: Weights, shape: EncoderShape) -> Weights:
    """Any of its layers that pretraining left, such as BERT's pooler, are kept."""
    with _seeded():
        return Head(shape, channels=0, sides=1).state_dict(prefix="head.") | encoder


def with_channels(
    weights: Weights, old: Sequence[str], new: Sequence[str], sides: int = 1
) -> Weights:
    """From the old channels to the new. An added MLP counts for nothing until it learns."""
    result = {name: each for name, each in weights.items() if not name.startswith("head.numbers.")}
    reader = "head.terms.weight" if head_of(weights) is ScalarHead else "head.fuse.weight"
    of_text = weights[reader].shape[1] - len(old) * NUMBER_WIDTH
    text, *columns = torch.split(weights[reader], [of_text, *[NUMBER_WIDTH] * len(old)], dim=1)
    with _seeded():
        for place, key in enumerate(new):
            mlp = _number_mlp(sides=1).state_dict()
            if sides == 2:
                mlp["0.weight"] = _reading_a_less_b(mlp["0.weight"])
            if key in old:
                mlp = {name: weights[f"head.numbers.{old.index(key)}.{name}"] for name in mlp}
            result |= {f"head.numbers.{place}.{name}": tensor for name, tensor in mlp.items()}
    unused = text.new_zeros(len(text), NUMBER_WIDTH)
    own = [columns[old.index(key)] if key in old else unused for key in new]
    return result | {reader: torch.cat([text, *own], dim=1)}


def without_numbers(weights: Weights) -> Weights:
    """What is left is a plain cross-encoder."""
    fuse = weights["head.fuse.weight"]
    kept = {k: v for k, v in weights.items() if not k.startswith(("head.numbers.", "head.terms."))}
    return kept | {"head.fuse.weight": fuse[:, : len(fuse)]}


def with_second_side(pointwise: Weights, is_anchored: bool = False) -> Weights:
    """Start a pairwise stage from a pointwise one. An anchored one starts with a logit of 0."""
    first_layers = {
        name: _reading_a_less_b(weight)
        for name, weight in pointwise.items()
        if name.startswith("head.numbers.") and name.endswith(".0.weight")
    }
    b_typed_as_a = pointwise["encoder.types.weight"][[0, 1, 1]]
    last_layer = ("head.logit.weight", "head.logit.bias", "head.terms.weight") * is_anchored
    zeroed = {name: 0 * weight for name, weight in pointwise.items() if name in last_layer}
    return pointwise | first_layers | zeroed | {"encoder.types.weight": b_typed_as_a}


def _reading_a_less_b(first_layer: Tensor) -> Tensor:
    """From zero weights, B's numbers would take hundreds of steps to count as much as A's."""
    return torch.cat([first_layer, first_layer * first_layer.new_tensor([-1, 0])], dim=1)


def with_scalar_fusion(latent: Weights) -> Weights:
    """For numeric channels that are still untrained, so every score stays as it was."""
    fuse = latent["head.fuse.weight"]
    of_text, of_numbers = fuse[:, : len(fuse)], fuse[:, len(fuse) :]
    if not of_numbers.numel() or of_numbers.any():
        raise ModelError("scalar fusion needs a plain cross-encoder, and a format with numbers")
    terms = fuse.new_zeros(1, of_numbers.shape[1])
    return latent | {"head.fuse.weight": of_text.contiguous(), "head.terms.weight": terms}
