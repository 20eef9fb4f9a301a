"""The encoder rearranged for inference on a GPU: seven kernels a layer, and no padding.

Queries, keys and values come from one product. Each residual sum happens inside a product, which
accumulates onto the hidden state in place. Such a product has no room for its bias, so the norm
before it adds that bias early, and the product between the two takes it out again.

GELU stays a kernel of its own. The one that cuBLAS can fuse is the tanh approximation, which moves
a pretrained model's logits by 0.02, more than FP16 does.
"""

from itertools import pairwise, starmap
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn

from h2ce.models.bert import Encoder, Layer


class _Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class _FusedLayer(NamedTuple):
    query_key_value: _Affine
    attention_out: Tensor
    attention_norm: _Affine
    expand: _Affine
    contract: Tensor
    output_norm: _Affine


class FusedEncoder:
    @torch.no_grad()
    def __init__(self, encoder: Encoder, device: torch.device, dtype: torch.dtype) -> None:
        def placed(tensor: Tensor) -> Tensor:
            return tensor.detach().to(device, dtype)

        def adding(early_bias: Tensor, norm: nn.LayerNorm) -> _Affine:
            return _Affine(placed(norm.weight), placed(norm.bias + early_bias.float()))

        def removing(early_bias: Tensor, *linears: nn.Linear) -> _Affine:
            weight = torch.cat([linear.weight for linear in linears]).float()
            bias = torch.cat([linear.bias for linear in linears]).float()
            return _Affine(placed(weight), placed(bias - weight @ early_bias.float()))

        layers = [layer for layer in encoder.layers if isinstance(layer, Layer)]
        biases: list[Tensor] = [layer.attention_out.bias for layer in layers]
        biases.append(torch.zeros_like(biases[0]))
        self._shape = encoder.shape
        self._tables = [
            placed(e.weight) for e in (encoder.tokens, encoder.types, encoder.positions)
        ]
        self.table_sizes = [len(table) for table in self._tables]
        self._first_norm = adding(biases[0], encoder.norm)
        self._layers = [
            _FusedLayer(
                removing(own_bias, layer.query, layer.key, layer.value),
                placed(layer.attention_out.weight).T,
                adding(layer.contract.bias, layer.attention_norm),
                removing(layer.contract.bias, layer.expand),
                placed(layer.contract.weight).T,
                adding(next_bias, layer.output_norm),
            )
            for layer, (own_bias, next_bias) in zip(layers, pairwise(biases), strict=True)
        ]

    def __call__(self, tokens: Tensor, borders: Tensor, longest: int) -> Tensor:
        """Give each sequence's CLS vector, as [sequences, width].

        `tokens` is [3, tokens]: ids, types and positions. Sequence i lies between `borders` i and
        i + 1. The sequences cover every token, and those at the end may be empty.
        """
        ids, types, positions = map(functional.embedding, tokens, self._tables)
        hidden = self._normed(ids + (types + positions), self._first_norm)
        for layer in self._layers:
            projected = functional.linear(hidden, *layer.query_key_value)
            query, key, value = projected.view(len(hidden), 3, self._shape.heads, -1).unbind(1)
            query_borders, most_queries = borders, longest
            if layer is self._layers[-1]:
                cls = borders[:-1].clamp(max=len(hidden) - 1)
                hidden, query = hidden.index_select(0, cls), query.index_select(0, cls)
                query_borders = torch.arange(len(borders), dtype=torch.int32, device=borders.device)
                most_queries = 1
            attend = varlen_attn if hidden.is_cuda else _attend_in_turn
            attended = attend(query, key, value, query_borders, borders, most_queries, longest)
            assert isinstance(attended, Tensor)
            hidden.addmm_(attended.flatten(1), layer.attention_out)
            hidden = self._normed(hidden, layer.attention_norm)
            hidden.addmm_(functional.gelu(functional.linear(hidden, *layer.expand)), layer.contract)
            hidden = self._normed(hidden, layer.output_norm)
        return hidden

    def _normed(self, hidden: Tensor, norm: _Affine) -> Tensor:
        # torch's kernel takes its mean and variance in FP32, whatever the type of its input.
        return functional.layer_norm(hidden, hidden.shape[1:], *norm, self._shape.norm_epsilon)


def _attend_in_turn(
    query: Tensor, key: Tensor, value: Tensor, query_borders: Tensor, borders: Tensor, *_: int
) -> Tensor:
    """Flash attention has no CPU kernel. This one lets all the rest be checked without a GPU."""
    attended = torch.zeros_like(query)
    spans = (starmap(slice, pairwise(each.tolist())) for each in (query_borders, borders))
    for asking, own in zip(*spans, strict=True):
        if own.start < own.stop:
            q, k, v = (each.transpose(0, 1) for each in (query[asking], key[own], value[own]))
            attended[asking] = functional.scaled_dot_product_attention(q, k, v).transpose(0, 1)
    return attended
