"""Read a published encoder or cross-encoder into this package's shape and weight names."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from h2ce.api.errors import ModelError, OtherArchitectureError
from h2ce.models.encoder import EncoderShape
from h2ce.models.families import FAMILIES
from h2ce.models.sentence_transformers import with_module_head
from h2ce.models.weights import Weights, read_weights
from h2ce.storage.versioned import read_json, sha256_of

_FAMILY_OF = {name: family for family in FAMILIES.values() for name in family.model_types}


@dataclass(frozen=True)
class Backbone:
    shape: EncoderShape
    weights: Weights

    @property
    def has_head(self) -> bool:
        return {"head.fuse.weight", "head.logit.weight"} <= self.weights.keys()


def read_backbone(folder: Path, name: str) -> Backbone:
    try:
        return _read(folder)
    except OtherArchitectureError as error:
        raise OtherArchitectureError(
            f"cannot use {name}: {error}. With the [optimum] extra, `h2ce export` takes other "
            "cross-encoders as they are"
        ) from None
    except KeyError as error:
        raise ModelError(f"cannot use {name}: its config or its weights lack {error}") from None
    except (ModelError, TypeError, msgspec.MsgspecError) as error:
        raise ModelError(f"cannot use {name}: {error}") from None


def weights_digest(folder: Path) -> str:
    """Identifies a backbone, since adapters are right only over the weights they were fit to."""
    digest = hashlib.sha256()
    for path in _weight_files(folder):
        digest.update(bytes.fromhex(sha256_of(path)))
    return digest.hexdigest()


def _read(folder: Path) -> Backbone:
    if not (config := read_json(folder / "config.json")):
        raise ModelError("it has neither a config.json nor an h2ce checkpoint")
    if (family := _FAMILY_OF.get(model_type := config.get("model_type", ""))) is None:
        raise OtherArchitectureError(f"its type is '{model_type}', not {', '.join(_FAMILY_OF)}")
    shape = msgspec.convert(msgspec.to_builtins(family.shape_in(config)), EncoderShape)
    published: Weights = {}
    for path in _weight_files(folder):
        published |= read_weights(path)
    weights = {
        name: tensor
        for name, tensor in family.weights_in(published, config).items()
        if name.startswith(("encoder.", "head."))
    }
    shape, weights = with_module_head(folder, shape, weights)
    if (classes := len(weights.get("head.logit.weight", [0]))) != 1:
        raise ModelError(f"it is a classifier with {classes} outputs, and a reranker has one")
    return Backbone(shape, weights)


def _weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    shards = read_json(folder / "model.safetensors.index.json").get("weight_map")
    if not shards:
        raise ModelError("it has no model.safetensors, and pickled weights are never loaded")
    return [folder / shard for shard in sorted(set(shards.values()))]
