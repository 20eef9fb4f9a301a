"""ModernBERT: rotary positions, local windows, a gated feed-forward, and a norm before each part.

The norm before one part is the norm after the last, and is stored under that name. All that
differs from BERT's wiring is then that the residual sum goes on as it was before its norm.
"""

import re
from typing import Any, get_args

import torch
from torch import Tensor

from h2ce.api.errors import OtherArchitectureError
from h2ce.models.attention import Attention
from h2ce.models.encoder import Activation, Block, Encoder, EncoderShape, Pooling
from h2ce.models.weights import Weights, renamed
from h2ce.pipeline.sequences import TOKEN_TYPES

_RENAMES = {
    r"^model\.": "",
    r"^embeddings\.tok_embeddings": "encoder.tokens",
    r"^embeddings\.norm": "encoder.norm",
    r"^layers\.": "encoder.layers.",
    r"attn\.Wo": "attention_out",
    r"mlp_norm": "attention_norm",
    r"mlp\.Wo": "contract",
    r"^head\.dense": "head.fuse",
    r"^classifier": "head.logit",
}
_JOINED = {"attn.Wqkv": ("query", "key", "value"), "mlp.Wi": ("expand", "gate")}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


class ModernBert(Encoder):
    model_types = ("modernbert",)
    turns: Tensor
    """[bases, positions, 2, half a head]: the cosine and sine of each angle."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__(shape)
        self._bases = sorted({base for base, _ in shape.rotary})
        # A table, since an engine that worked the angles out in 16 bits would blur the positions.
        with torch.device("cpu"):
            exponents = torch.arange(0, (head := shape.width // shape.heads), 2) / head
            speeds = 1 / torch.tensor(self._bases)[:, None, None] ** exponents
            angles = torch.arange(shape.positions)[:, None] * speeds
        turns, beside = torch.stack([angles.cos(), angles.sin()], 2), self.norm.weight
        self.register_buffer("turns", turns if beside.is_meta else turns.to(beside.device), False)

    def encode(
        self, tokens: Tensor, types: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        turns = {
            base: torch.embedding(table.flatten(1), positions).to(tokens.dtype)
            for base, table in zip(self._bases, self.turns, strict=True)
        }
        hidden: Tensor = self.dropout(self.norm.of_sum(tokens, types))
        total = hidden.float()  # It grows to tens of thousands, near the end of FP16's range.
        for depth, block in enumerate(self.layers):
            base, reach = self.shape.rotary[depth]
            hidden, total = self.through(
                _layer, block, hidden, total, attention, turns[base], reach, self.is_cls_only(depth)
            )
        return hidden

    @staticmethod
    def shape_in(config: dict[str, Any]) -> EncoderShape:
        activation = config.get("classifier_activation", "gelu")
        pooling = config.get("classifier_pooling", "cls")
        if activation not in get_args(Activation) or pooling not in get_args(Pooling):
            raise OtherArchitectureError(f"its head is '{pooling}' pooling and '{activation}'")
        return EncoderShape.in_config(
            config,
            config.get("hidden_activation", "gelu"),
            positions=config["max_position_embeddings"],
            norm_epsilon=(epsilon := config.get("norm_eps", 1e-5)),
            family="modernbert",
            is_gated=True,
            rotary=_rotary(config),
            pooling=pooling,
            head_activation=activation,
            head_norm_epsilon=epsilon,
        )

    @staticmethod
    def weights_in(published: Weights, config: dict[str, Any]) -> Weights:
        weights, layers = Weights(), config["num_hidden_layers"]
        for name, tensor in renamed(published, _RENAMES).items():
            if norm := re.fullmatch(r"(?:encoder\.layers\.(\d+)\.attn|final)_norm\.(\w+)", name):
                name = f"encoder.layers.{int(norm[1] or layers) - 1}.output_norm.{norm[2]}"
            joined = next((each for each in _JOINED if each in name), "")
            names = [name.replace(joined, part) for part in _JOINED.get(joined, [""])]
            weights |= dict(zip(names, tensor.chunk(len(names)), strict=True))
        # It has no token types, and mostly no biases. Zeros leave its scores as they are.
        biases = {
            name.removesuffix("weight") + "bias": torch.zeros(len(tensor))
            for name, tensor in weights.items()
            if name.endswith(".weight") and name != "encoder.tokens.weight"
        }
        types = torch.zeros(TOKEN_TYPES, config["hidden_size"])
        return biases | weights | {"encoder.types.weight": types}


def _layer(
    block: Block,
    hidden: Tensor,
    total: Tensor,
    attention: Attention,
    turns: Tensor,
    reach: int | None,
    cls_only: bool,
) -> tuple[Tensor, Tensor]:
    if cls_only:  # CLS is at position 0, where nothing turns.
        query, key, value = block.project(attention.cls_tokens(hidden), hidden)
        total = attention.cls_tokens(total)
    else:
        query, key, value = block.project(hidden, hidden)
        query = attention.turned(query, turns)
    update = block.attend(attention, (query, attention.turned(key, turns), value), cls_only, reach)
    hidden, total = block.attention_norm.with_sum(total, update)
    return block.output_norm.with_sum(total, block.feed_forward(hidden))


def _rotary(config: dict[str, Any]) -> tuple[tuple[float, int | None], ...]:
    """transformers 5 saves these settings under other names than 4, and its own names win."""
    every, layers = config.get("global_attn_every_n_layers", 3), config["num_hidden_layers"]
    kinds = config.get("layer_types") or [_LOCAL if i % every else _GLOBAL for i in range(layers)]
    bases = {_GLOBAL: config.get("global_rope_theta", 160_000)}
    bases[_LOCAL] = config.get("local_rope_theta", 10_000) or bases[_GLOBAL]
    for kind in bases:
        stated = (config.get("rope_parameters") or {}).get(kind) or {}
        if config.get("rope_scaling") or stated.get("rope_type", "default") != "default":
            raise OtherArchitectureError("its rotary positions are scaled")
        bases[kind] = stated.get("rope_theta", bases[kind])
    reach = {_GLOBAL: None, _LOCAL: config.get("local_attention", 128) // 2}
    return tuple((float(bases[kind]), reach[kind]) for kind in kinds)
