"""BERT, RoBERTa and XLM-R: learned positions, and a norm that replaces each residual sum."""

from typing import Any

from torch import Tensor

from h2ce.api.errors import OtherArchitectureError
from h2ce.models.attention import Attention
from h2ce.models.encoder import Block, Encoder, EncoderShape, embedding
from h2ce.models.weights import Weights, renamed
from h2ce.pipeline.sequences import TOKEN_TYPES

_RENAMES = {
    r"^(bert|roberta)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.word_embeddings": "encoder.tokens",
    r"^embeddings\.position_embeddings": "encoder.positions",
    r"^embeddings\.token_type_embeddings": "encoder.types",
    r"^embeddings\.LayerNorm": "encoder.norm",
    r"^encoder\.layer\.": "encoder.layers.",
    r"attention\.self\.": "",
    r"attention\.output\.dense": "attention_out",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "expand",
    r"output\.dense": "contract",
    r"output\.LayerNorm": "output_norm",
    r"^classifier\.dense": "head.fuse",
    r"^classifier(\.out_proj)?": "head.logit",
}


class Bert(Encoder):
    model_types = "xlm-roberta", "roberta", "bert"

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__(shape)
        self.positions = embedding(shape.positions, shape.width)

    def encode(
        self, tokens: Tensor, types: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        hidden: Tensor = self.dropout(self.norm.of_sum(tokens, types + self.positions(positions)))
        for depth, block in enumerate(self.layers):
            hidden = self.through(_layer, block, hidden, attention, self.is_cls_only(depth))
        return hidden

    @staticmethod
    def shape_in(config: dict[str, Any]) -> EncoderShape:
        if config.get("position_embedding_type", "absolute") != "absolute":
            raise OtherArchitectureError("its position embeddings are not absolute")
        return EncoderShape.in_config(
            config,
            config.get("hidden_act", "gelu"),
            positions=config["max_position_embeddings"] - _first_position(config),
            norm_epsilon=config.get("layer_norm_eps", 1e-12),
        )

    @staticmethod
    def weights_in(published: Weights, config: dict[str, Any]) -> Weights:
        is_bert = config["model_type"] == "bert"
        # BERT's pooler is the first layer of its head. RoBERTa may carry one, which it never uses.
        weights = renamed(
            published, _RENAMES | ({r"^pooler\.dense": "head.fuse"} if is_bert else {})
        )
        positions, types = weights["encoder.positions.weight"], weights["encoder.types.weight"]
        last_type = min(1, len(types) - 1) if is_bert else 0
        return weights | {
            "encoder.positions.weight": positions[_first_position(config) :],
            "encoder.types.weight": types[[min(kind, last_type) for kind in range(TOKEN_TYPES)]],
        }


def _layer(block: Block, hidden: Tensor, attention: Attention, cls_only: bool) -> Tensor:
    asking = attention.cls_tokens(hidden) if cls_only else hidden
    update = block.attend(attention, block.project(asking, hidden), cls_only, reach=None)
    hidden = block.attention_norm.of_sum(asking, update)
    return block.output_norm.of_sum(hidden, block.feed_forward(hidden))


def _first_position(config: dict[str, Any]) -> int:
    return 0 if config["model_type"] == "bert" else (config.get("pad_token_id", 1) or 0) + 1
