"""What every family of encoders is made of. A family adds how its blocks are wired.

Engines, adapters, 8-bit calibration and screens work on the blocks, and so on any family.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from h2ce.api.errors import OtherArchitectureError
from h2ce.models.attention import Attention
from h2ce.models.weights import Weights
from h2ce.pipeline.sequences import TOKEN_TYPES

Pooling = Literal["cls", "mean"]
Activation = Literal["tanh", "gelu", "silu", "relu", "identity"]

SHARING_AN_INPUT = ("key", "value", "query"), ("attention_out",), ("expand", "gate"), ("contract",)
"""A block's linear layers. Only a gated block has a `gate`."""


@dataclass(frozen=True)
class EncoderShape:
    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    norm_epsilon: float
    family: str = "bert"
    is_gated: bool = False
    rotary: tuple[tuple[float, int | None], ...] = ()
    """For each layer that turns its queries and keys: the base, and how far a token sees."""
    pooling: Pooling = "cls"
    head_activation: Activation = "tanh"
    head_norm_epsilon: float | None = None
    """Set where a norm follows that activation."""

    @classmethod
    def in_config(cls, config: dict[str, Any], activation: str, **own: Any) -> Self:
        """From the keys of transformers' config that all families share, and a family's own."""
        if activation != "gelu":
            raise OtherArchitectureError(f"its activation is '{activation}', not 'gelu'")
        return cls(
            vocabulary=config["vocab_size"],
            width=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            feed_forward=config["intermediate_size"],
            **own,
        )

    @property
    def products_for_a_token(self) -> int:
        """Multiplications in the matrices. For CLS, the last layer needs only keys and values."""
        layer = self.width * (4 * self.width + (2 + self.is_gated) * self.feed_forward)
        return (self.layers - 1) * layer + (2 * self.width**2 if self.pooling == "cls" else layer)


class SumNorm(nn.LayerNorm):
    """Always in FP32: trained encoders have activations whose squares overflow FP16."""

    def of_sum(self, first: Tensor, second: Tensor) -> Tensor:
        normed: Tensor = self(first.float() + second.float())
        return normed.to(first.dtype)

    def with_sum(self, total: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        """For a total that is carried on in FP32: its norm after the update, and itself."""
        total = total + update.float()
        return self(total).to(update.dtype), total


def embedding(count: int, width: int) -> nn.Embedding:
    """nn.Embedding's own start would load torch's compiler on the meta device, for a second."""
    vectors = torch.empty(count, width)
    return nn.Embedding(count, width, _weight=vectors if vectors.is_meta else None)


class Block(nn.Module):
    """One layer's weights. Each norm comes after the part that it is named for."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width)
        self.attention_out = nn.Linear(shape.width, shape.width)
        self.attention_norm = SumNorm(shape.width, shape.norm_epsilon)
        self.expand = nn.Linear(shape.width, shape.feed_forward)
        self.gate = nn.Linear(shape.width, shape.feed_forward) if shape.is_gated else None
        self.contract = nn.Linear(shape.feed_forward, shape.width)
        self.output_norm = SumNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)

    def project(self, asking: Tensor, hidden: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values, each by head."""
        return self._by_head(self.query(asking), self.key(hidden), self.value(hidden))

    def attend(
        self, attention: Attention, projected: Sequence[Tensor], cls_only: bool, reach: int | None
    ) -> Tensor:
        query, key, value = projected
        attended = attention.attend(query, key, value, cls_only, reach)
        update: Tensor = self.dropout(self.attention_out(attended.flatten(-2)))
        return update

    def feed_forward(self, hidden: Tensor) -> Tensor:
        units = functional.gelu(self.expand(hidden))
        if self.gate is not None:
            units = units * self.gate(hidden)
        update: Tensor = self.dropout(self.contract(units))
        return update

    def _by_head(self, *projected: Tensor) -> Sequence[Tensor]:
        return [torch.unflatten(each, -1, (self.heads, -1)) for each in projected]


class Encoder(nn.Module, ABC):
    """Positions count from 0 and there are always three token types, whatever the backbone."""

    model_types: ClassVar[tuple[str, ...]]
    """As transformers names them."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.shape = shape
        self.tokens = embedding(shape.vocabulary, shape.width)
        self.types = embedding(TOKEN_TYPES, shape.width)
        self.norm = SumNorm(shape.width, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.0)
        self.layers = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.gradient_checkpointing = False

    def forward(
        self, token_ids: Tensor, token_types: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        """Flat tokens give [sequences, width], and rows give [rows, slots, width]."""
        hidden = self.encode(self.tokens(token_ids), self.types(token_types), positions, attention)
        if self.shape.pooling == "cls":
            return hidden
        # To a query of zeros all keys are alike, so attention gives each sequence's mean.
        tokens = torch.unflatten(hidden, -1, (self.shape.heads, -1))
        query = torch.unflatten(attention.cls_tokens(hidden) * 0, -1, (self.shape.heads, -1))
        return attention.attend(query, tokens, tokens, True, None).flatten(-2)

    @abstractmethod
    def encode(
        self, tokens: Tensor, types: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        """From the vectors of tokens and their types, to the last layer's output."""

    @staticmethod
    @abstractmethod
    def shape_in(config: dict[str, Any]) -> EncoderShape:
        """From a published model's `config.json`."""

    @staticmethod
    @abstractmethod
    def weights_in(published: Weights, config: dict[str, Any]) -> Weights:
        """Under our names, which begin with `encoder.` or `head.`. Any others are dropped."""

    def is_cls_only(self, depth: int) -> bool:
        """Nothing then reads the layer's other tokens, so they need only keys and values."""
        return depth == len(self.layers) - 1 and self.shape.pooling == "cls"

    def through(self, layer: Callable[..., Any], *arguments: object) -> Any:
        if self.training and self.gradient_checkpointing:
            return checkpoint(layer, *arguments, use_reentrant=False)
        return layer(*arguments)


def cut_down(weights: Weights, shape: EncoderShape) -> Weights:
    """A scorer's first layers, each with the feed-forward units whose weights are largest."""
    kept = {name: tensor for name, tensor in weights.items() if ".layers." not in name}
    for layer in (f"encoder.layers.{depth}." for depth in range(shape.layers)):
        kept |= {name: tensor for name, tensor in weights.items() if name.startswith(layer)}
        into = [name for name in kept if name.startswith((layer + "expand.", layer + "gate."))]
        out = layer + "contract.weight"
        sizes = kept[layer + "expand.weight"].norm(dim=1) * kept[out].norm(dim=0)
        units = sizes.topk(shape.feed_forward).indices.sort().values
        kept |= {name: kept[name][units] for name in into} | {out: kept[out][:, units]}
    return kept
