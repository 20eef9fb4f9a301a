"""Low-rank adapters as a checkpoint stores them: a layer's weight is `weight + lora_B @ lora_A`."""

from h2ce.models.weights import Weights

DOWN, UP = ".lora_A", ".lora_B"


def adapter_rank(weights: Weights) -> int | None:
    return next((len(tensor) for name, tensor in weights.items() if name.endswith(DOWN)), None)


def without_adapters(weights: Weights) -> Weights:
    return {name: tensor for name, tensor in weights.items() if not name.endswith((DOWN, UP))}


def merge_adapters(weights: Weights) -> Weights:
    merged = without_adapters(weights)
    for layer in (name.removesuffix(DOWN) for name in weights if name.endswith(DOWN)):
        update = weights[layer + UP] @ weights[layer + DOWN]
        merged[f"{layer}.weight"] = merged[f"{layer}.weight"] + update
    return merged
