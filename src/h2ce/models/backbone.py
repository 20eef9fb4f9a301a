"""Read a transformers cross-encoder (XLM-R, RoBERTa or BERT) into this package's weight names."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import ModelError, OtherArchitectureError
from h2ce.models.bert import EncoderShape
from h2ce.models.weights import Weights, read_weights
from h2ce.pipeline.sequences import TOKEN_TYPES
from h2ce.storage.versioned import sha256_of

MODEL_TYPES = ("xlm-roberta", "roberta", "bert")

_RENAMES = {
    r"^(bert|roberta)\.": "",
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


class _Config(msgspec.Struct):
    vocab_size: int
    max_position_embeddings: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    model_type: str
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 1
    hidden_act: str = "gelu"
    position_embedding_type: str = "absolute"

    @property
    def first_position(self) -> int:
        return 0 if self.model_type == "bert" else (self.pad_token_id or 0) + 1


@dataclass(frozen=True)
class Backbone:
    shape: EncoderShape
    token_limit: int
    weights: Weights


def read_backbone(folder: Path, name: str) -> Backbone:
    try:
        config = _read_config(folder)
        weights = _renamed_weights(folder, config)
        positions = config.max_position_embeddings - config.first_position
        limit = token_limit(folder, positions)
    except OtherArchitectureError as error:
        raise OtherArchitectureError(
            f"cannot use {name}: {error}. With the [optimum] extra, `h2ce export` takes other "
            "cross-encoders as they are"
        ) from None
    except (ModelError, msgspec.MsgspecError) as error:
        raise ModelError(f"cannot use {name}: {error}") from None
    shape = EncoderShape(
        vocabulary=config.vocab_size,
        positions=positions,
        width=config.hidden_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        feed_forward=config.intermediate_size,
        norm_epsilon=config.layer_norm_eps,
    )
    return Backbone(shape, limit, weights)


def token_limit(folder: Path, positions: int) -> int:
    if not (folder / "tokenizer.json").is_file():
        raise ModelError("it has no tokenizer.json; save its fast tokenizer beside it")
    stated = read_json(folder / "tokenizer_config.json").get("model_max_length")
    return int(min(positions, stated or positions))


def weights_digest(folder: Path) -> str:
    """Identifies a backbone, since adapters are right only over the weights they were fit to."""
    digest = hashlib.sha256()
    for path in _weight_files(folder):
        digest.update(bytes.fromhex(sha256_of(path)))
    return digest.hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict) if path.exists() else {}
    except msgspec.DecodeError as error:
        raise ModelError(f"{path.name}: {error}") from None


def _read_config(folder: Path) -> _Config:
    stated = read_json(folder / "config.json")
    if not stated:
        raise ModelError("it has neither a config.json nor an h2ce checkpoint")
    if (model_type := stated.get("model_type")) not in MODEL_TYPES:
        raise OtherArchitectureError(f"its type is '{model_type}', not {', '.join(MODEL_TYPES)}")
    config = msgspec.convert(stated, _Config)
    if config.hidden_act != "gelu":
        raise OtherArchitectureError(f"its activation is '{config.hidden_act}', not 'gelu'")
    if config.position_embedding_type != "absolute":
        raise OtherArchitectureError("its position embeddings are not absolute")
    return config


def _weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    shards = read_json(folder / "model.safetensors.index.json").get("weight_map")
    if not shards:
        raise ModelError("it has no model.safetensors, and pickled weights are never loaded")
    return [folder / shard for shard in sorted(set(shards.values()))]


def _renamed_weights(folder: Path, config: _Config) -> Weights:
    # BERT's pooler is the first layer of its head. RoBERTa may carry one too, which it never uses.
    renames = _RENAMES | ({r"^pooler\.dense": "head.fuse"} if config.model_type == "bert" else {})
    weights = {}
    for path in _weight_files(folder):
        for name, tensor in read_weights(path).items():
            for pattern, replacement in renames.items():
                name = re.sub(pattern, replacement, name)
            if name.startswith(("encoder.", "head.")):
                weights[name] = tensor

    if not {"head.fuse.weight", "head.logit.weight"} <= weights.keys():
        raise ModelError(
            "it has no sequence-classification head, so it is an embedding or language model "
            "and not a cross-encoder"
        )
    if (classes := len(weights["head.logit.weight"])) != 1:
        raise ModelError(f"it is a classifier with {classes} outputs, and a reranker has one")
    try:
        positions, types = weights["encoder.positions.weight"], weights["encoder.types.weight"]
    except KeyError as error:
        raise ModelError(f"its weights lack {error}") from None
    last_type = min(1, len(types) - 1) if config.model_type == "bert" else 0
    return weights | {
        "encoder.positions.weight": positions[config.first_position :],
        "encoder.types.weight": types[[min(kind, last_type) for kind in range(TOKEN_TYPES)]],
    }
