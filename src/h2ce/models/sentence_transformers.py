"""What a sentence-transformers folder adds to a model. Whatever would change a score is obeyed or
refused.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import msgspec
import torch

from h2ce.api.errors import ModelError
from h2ce.models.encoder import Activation, EncoderShape
from h2ce.models.weights import Weights, read_weights
from h2ce.pipeline.vocabulary import Preparation
from h2ce.storage.versioned import read_json

_MODEL_FILE, _ENCODER_FILE = "config_sentence_transformers.json", "sentence_bert_config.json"
_HEADS = re.compile(r"Pooling( Dense( LayerNorm)?)? Dense")
_OLDER_POOLINGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
_LAYER_NORM_EPSILON = 1e-5
_PASSED_TO_TRANSFORMERS = (
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "config_kwargs",
    "config_args",
)
_KEEPING_THE_LOGIT = "identity", "sigmoid"


class _Module(msgspec.Struct):
    path: str
    type: str

    @property
    def kind(self) -> str:
        library, _, name = self.type.rpartition(".")
        return name if library.startswith("sentence_transformers.") else self.type


def read_preparation(folder: Path) -> Preparation:
    """What is done to the text. A model that does anything more to its logit is refused."""
    model, encoder = (_settings(folder, name) for name in (_MODEL_FILE, _ENCODER_FILE))
    config = read_json(folder / "config.json")
    _check_keeps_the_logit(
        model.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if passed_on := next(filter(encoder.get, _PASSED_TO_TRANSFORMERS), None):
        raise ModelError(f"its {_ENCODER_FILE} sets `{passed_on}`")
    if "message" in encoder.get("modality_config", ()):
        raise ModelError(f"its {_ENCODER_FILE} sets a chat template")
    prompts, chosen = model.get("prompts") or {}, model.get("default_prompt_name")
    if chosen is not None and chosen not in prompts:
        raise ModelError(f"its default prompt, '{chosen}', is not among its `prompts`")
    return Preparation(prompts.get(chosen) or "", bool(encoder.get("do_lower_case")))


def stated_token_limit(folder: Path) -> int | None:
    limit: int | None = _settings(folder, _ENCODER_FILE).get("max_seq_length")
    return limit


def with_module_head(
    folder: Path, shape: EncoderShape, weights: Weights
) -> tuple[EncoderShape, Weights]:
    """With the head that `modules.json` lists after the encoder, if it lists one."""
    modules = [each for each in _modules(folder)[1:] if each.kind != "Dropout"]
    if not modules:
        return shape, weights
    if not _HEADS.fullmatch(kinds := " ".join(each.kind for each in modules)):
        raise ModelError(
            f"the head in its modules.json is {kinds}, and h2ce reads Pooling, then perhaps Dense "
            "and LayerNorm, and then Dense"
        )
    pooling, *hidden, last = (folder / each.path for each in modules)
    weights = {name: tensor for name, tensor in weights.items() if name.startswith("encoder.")}
    activation, fuse = "identity", {"weight": torch.eye(shape.width)}
    if hidden:
        activation, fuse = _dense(hidden[0])
    if activation not in get_args(Activation) or len(fuse["weight"]) != shape.width:
        raise ModelError(
            f"its {hidden[0].name} is '{activation}' to a width of {len(fuse['weight'])}"
        )
    last_activation, logit = _dense(last)
    _check_keeps_the_logit(last_activation)
    for name, layer in (("fuse", fuse), ("logit", logit)):
        weights[f"head.{name}.weight"] = layer["weight"]
        weights[f"head.{name}.bias"] = layer.get("bias", torch.zeros(len(layer["weight"])))
    for norm in hidden[1:]:
        weights |= {f"head.{k}": v for k, v in read_weights(norm / "model.safetensors").items()}
    own: dict[str, Any] = {"pooling": _pooling(folder, pooling), "head_activation": activation}
    epsilon = _LAYER_NORM_EPSILON if hidden[1:] else None
    return replace(shape, head_norm_epsilon=epsilon, **own), weights


def _modules(folder: Path) -> list[_Module]:
    """None for an embedding model, whose settings sentence-transformers too drops in a reranker."""
    listing = folder / "modules.json"
    if not listing.exists() or read_json(folder / _MODEL_FILE).get("model_type") != "CrossEncoder":
        return []
    return msgspec.json.decode(listing.read_bytes(), type=list[_Module])


def _settings(folder: Path, name: str) -> dict[str, Any]:
    return read_json(folder / name) if _modules(folder) else {}


def _pooling(folder: Path, module: Path) -> str:
    config = read_json(module / "config.json")
    older = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
    stated = config.get("pooling_mode") or [_OLDER_POOLINGS.get(key, key) for key in older]
    mode = stated if isinstance(stated, str) else " and ".join(stated) or "mean"
    if not config.get("include_prompt", True) and read_preparation(folder).prompt:
        mode += " without the prompt"
    if mode not in _OLDER_POOLINGS.values():
        raise ModelError(f"its pooling is '{mode}', not 'cls' or 'mean'")
    return mode


def _dense(module: Path) -> tuple[str, Weights]:
    config, weights = read_json(module / "config.json"), read_weights(module / "model.safetensors")
    if config.get("use_residual"):
        raise ModelError(f"its {module.name} sets `use_residual`")
    layer = {name.removeprefix("linear."): tensor for name, tensor in weights.items()}
    return _name_of(config.get("activation_function", "Tanh")), layer


def _name_of(activation: str) -> str:
    return activation.rpartition(".")[2].lower()


def _check_keeps_the_logit(activation: str | None) -> None:
    """h2ce gives the logit and its sigmoid both, so neither of those changes anything."""
    if activation and _name_of(activation) not in _KEEPING_THE_LOGIT:
        raise ModelError(f"its scores go through {activation}, and not an identity or a sigmoid")
