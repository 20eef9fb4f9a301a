"""One stage of H2CE: an encoder and a head."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from h2ce.api.target import Precision
from h2ce.models.attention import Attention, GridAttention
from h2ce.models.encoder import EncoderShape
from h2ce.models.families import FAMILIES
from h2ce.models.head import Head, head_of
from h2ce.models.quantized import quantized_in
from h2ce.models.weights import write_weights
from h2ce.pipeline.arrays import Floats, Ints
from h2ce.pipeline.grid import GridBatch

TOKEN_VECTORS = "encoder.tokens.weight"
"""Most of a small model. A screen's file leaves them out where they are stage 1's."""


class Scorer(nn.Module):
    """The pointwise stage if it reads one side, and the pairwise stage if it reads two."""

    def __init__(
        self, shape: EncoderShape, channels: int, sides: int, head: type[Head] = Head
    ) -> None:
        super().__init__()
        self.channels, self.sides = channels, sides
        self.encoder = FAMILIES[shape.family](shape)
        self.head = head(shape, channels, sides)

    @classmethod
    def from_weights(
        cls, shape: EncoderShape, channels: int, sides: int, weights: Mapping[str, Tensor]
    ) -> Self:
        """Use the tensors in place, without a copy or a random initialisation."""
        with torch.device("meta"):
            scorer = cls(shape, channels, sides, head_of(weights))
        for name, layer in quantized_in(weights).items():
            scorer.set_submodule(name, layer)
        scorer.load_state_dict(weights, assign=True)
        return scorer.eval()

    @classmethod
    def load(cls, path: Path, token_vectors: Floats | None = None) -> Self:
        with safe_open(path, "pt") as file:
            sizes = json.loads(file.metadata()["sizes"])
        weights = load_file(path)
        if token_vectors is not None:
            weights[TOKEN_VECTORS] = torch.from_numpy(token_vectors)
        return cls.from_weights(EncoderShape(**sizes.pop("shape")), weights=weights, **sizes)

    def save(self, path: Path, with_token_vectors: bool = True) -> None:
        sizes = {
            "shape": asdict(self.encoder.shape),
            "channels": self.channels,
            "sides": self.sides,
        }
        weights = self.state_dict()
        if not with_token_vectors:
            del weights[TOKEN_VECTORS]
        write_weights(path, weights, {"sizes": json.dumps(sizes)})

    def in_precision(self, precision: Precision) -> Self:
        """A copy with the encoder's matrices in that precision. Norms and heads stay in FP32.

        So the numeric channels never meet FP16, and the logit keeps its last digits. Codes
        of 8 bits stay as they are.
        """
        dtype = torch.float16 if precision == "fp16" else torch.float32
        weights = self.state_dict()
        weights |= {
            name: tensor.to(dtype)
            for name, tensor in weights.items()
            if name.startswith("encoder.") and "norm" not in name and tensor.itemsize > 1
        }
        return self.from_weights(self.encoder.shape, self.channels, self.sides, weights)

    def forward(self, tokens: Sequence[Tensor], attention: Attention, numbers: Tensor) -> Tensor:
        """Token ids, types and positions give one logit for each sequence."""
        logits: Tensor = self.head(self.encoder(*tokens, attention), numbers)
        return logits

    def score(
        self, batch: GridBatch, mixed_precision: bool = False, texts: Ints | None = None
    ) -> Tensor:
        """Mixed precision is bf16 in the encoder alone. In the head it would blur distances.

        Where sets of numbers share a text, `texts` has the index of each set's text.
        """
        device = self.head.logit.weight.device
        *tokens, grid, visible, cells, numbers = (torch.from_numpy(a).to(device) for a in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision):
            pooled = self.encoder(*tokens, GridAttention(grid, visible, cells))
        if texts is not None:
            pooled = pooled.index_select(0, torch.from_numpy(texts).to(device))
        logits: Tensor = self.head(pooled, numbers)
        return logits
