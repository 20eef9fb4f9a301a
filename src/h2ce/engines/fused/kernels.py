# mypy: allow-untyped-decorators
"""The kernels that torch lacks for short sequences, in the Triton language that comes with it.

That compiler has only its name in common with the server. Every kernel keeps its sums in FP32, and
reads no row but its own sequence's, so that nothing passes between the requests in a batch.

Given a `gain` for each channel, a kernel writes the FP8 codes that the next product reads.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import LayerNorm
from triton.tools.tensor_descriptor import TensorDescriptor

FP8 = torch.float8_e4m3fn
ALIGNMENT = 16
"""A product's rows must be a multiple of this many values long."""

_LARGEST_FP8 = tl.constexpr(torch.finfo(FP8).max)
_TILE = tl.constexpr(128)
_UNSEEN = tl.constexpr(-1e30)
_TOKENS_FOR_A_PROGRAM = 40  # Sequences are seldom shorter, and a program takes the rest in turn.
_QUERIES_FOR_A_PROGRAM = 256


def gelu_of_product(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    scale: Tensor | None,
    gain: Tensor | None,
    gate: Tensor | None = None,
) -> Tensor:
    """Of `inputs @ weight.T * scale + bias`, and then times any `gate`."""
    tile, depth = _TILE.value, _TILE.value // inputs.itemsize
    result = inputs.new_empty(len(inputs), len(weight), dtype=bias.dtype if gain is None else FP8)
    tiled = TensorDescriptor.from_tensor
    _gelu_of_product[(triton.cdiv(len(weight), tile), triton.cdiv(len(inputs), tile))](
        tiled(inputs, [tile, depth]),
        tiled(weight, [tile, depth]),
        tiled(result, [tile, tile]),
        None if gate is None else tiled(gate, [tile, tile]),
        *(bias, scale, gain, *weight.shape),
        num_stages=3,
    )
    return result


def norm_of_sum(
    first: Tensor, second: Tensor, norm: LayerNorm, gain: Tensor | None, total: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The result in FP16, and its codes if there is a gain. The sum itself goes to any `total`."""
    result, width = torch.empty_like(second), first.shape[1]
    codes = None if gain is None else torch.empty_like(first, dtype=FP8)
    _norm_of_sum[(len(first),)](
        *(first, second, norm.weight, norm.bias, gain, result, codes, total),
        *(norm.eps, width, triton.next_power_of_2(width)),
        num_warps=2,
    )
    return result, codes


def turn(heads: Tensor, turns: Tensor) -> None:
    """Rotary positions, in place. `turns` has each token's cosines, and then its sines."""
    count, half = heads.shape[1], heads.shape[2] // 2
    sizes = count, half, triton.next_power_of_2(count), triton.next_power_of_2(half)
    _turn[(len(heads),)](heads, turns, heads.stride(0), *sizes, num_warps=2)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    borders: Tensor,
    longest: int,
    cls_only: bool,
    gain: Tensor | None,
    reach: int | None = None,
) -> Tensor:
    """Sequence i lies between `borders` i and i + 1. What lies in none is left unwritten.

    torch's flash attention works in tiles of 128 tokens, most of which a place leaves empty.
    """
    result = query.new_empty(query.shape, dtype=query.dtype if gain is None else FP8)
    (_, heads, width), count = query.shape, len(borders) - 1
    programs = min(count, triton.cdiv(len(key), _TOKENS_FOR_A_PROGRAM))
    parts = 1 if cls_only else triton.cdiv(longest, _QUERIES_FOR_A_PROGRAM)
    _attention[(heads, programs, parts)](
        *(query, key, value, gain, result, borders, count, math.log2(math.e) * width**-0.5),
        *(query.stride(0), key.stride(0), result.stride(0)),
        *(
            width,
            max(16, triton.next_power_of_2(width)),
            16 if cls_only else 64,
            32,
            cls_only,
            reach,
        ),
        num_stages=2,
    )
    return result


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _gelu(x: tl.tensor) -> tl.tensor:
    """The usual tanh form with one more term, fitted to lie within 3e-5 of the true GELU.

    The usual one, which cuBLAS can fuse, is off by 5e-4, and moves a trained model's logits by more
    than FP16 does. The error function itself would add a quarter to the product's time.
    """
    square, half = tl.minimum(x * x, 36.0), 0.5 * x
    return half + half * _tanh(x * (0.7975079 + square * (0.03700566 - square * 0.000351519)))


@triton.jit
def _codes(values: tl.tensor, gain: tl.tensor) -> tl.tensor:
    return tl.clamp(values * gain, -_LARGEST_FP8, _LARGEST_FP8, tl.PropagateNan.ALL)


@triton.jit
def _gelu_of_product(
    inputs: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    result: tl.tensor_descriptor,
    gate: tl.tensor_descriptor,
    bias: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    width: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    row, column = tl.program_id(1) * _TILE, tl.program_id(0) * _TILE
    sums = tl.zeros([_TILE, _TILE], tl.float32)
    for start in range(0, depth, inputs.block_shape[1]):
        sums = tl.dot(inputs.load([row, start]), weight.load([column, start]).T, sums)
    columns = column + tl.arange(0, _TILE)[None, :]
    if scale is not None:
        sums *= tl.load(scale)
    sums = _gelu(sums + tl.load(bias + columns, columns < width))
    if gate is not None:
        sums *= gate.load([row, column])
    if gain is not None:
        sums = _codes(sums, tl.load(gain + columns, columns < width))
    result.store([row, column], sums.to(result.dtype))


@triton.jit
def _norm_of_sum(
    first: tl.tensor,
    second: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    result: tl.tensor,
    codes: tl.tensor,
    total: tl.tensor,
    epsilon: float,
    width: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    columns = tl.arange(0, padded)
    cells, inside = tl.program_id(0) * width + columns, columns < width
    sums = tl.load(first + cells, inside, 0).to(tl.float32) + tl.load(second + cells, inside, 0)
    if total is not None:
        tl.store(total + cells, sums, inside)
    centred = tl.where(inside, sums - tl.sum(sums) / width, 0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    scaled = normed * tl.load(weight + columns, inside) + tl.load(bias + columns, inside)
    tl.store(result + cells, scaled, inside)
    if gain is not None:
        tl.store(codes + cells, _codes(scaled, tl.load(gain + columns, inside)), inside)


@triton.jit
def _turn(
    heads: tl.tensor,
    turns: tl.tensor,
    stride: tl.constexpr,
    count: tl.constexpr,
    half: tl.constexpr,
    padded_count: tl.constexpr,
    padded_half: tl.constexpr,
) -> None:
    head, within = tl.arange(0, padded_count)[:, None], tl.arange(0, padded_half)[None, :]
    own = heads + tl.program_id(0) * stride + head * 2 * half + within
    angles, inside = turns + tl.program_id(0) * 2 * half + within, (head < count) & (within < half)
    cos, sin = tl.load(angles, within < half), tl.load(angles + half, within < half)
    first, second = tl.load(own, inside).to(tl.float32), tl.load(own + half, inside).to(tl.float32)
    tl.store(own, first * cos - second * sin, inside)
    tl.store(own + half, second * cos + first * sin, inside)


@triton.jit(do_not_specialize=["count"])
def _attention(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    gain: tl.tensor,
    result: tl.tensor,
    borders: tl.tensor,
    count: int,
    scale: float,
    query_stride: tl.constexpr,
    key_stride: tl.constexpr,
    result_stride: tl.constexpr,
    width: tl.constexpr,
    padded: tl.constexpr,
    query_tile: tl.constexpr,
    key_tile: tl.constexpr,
    cls_only: tl.constexpr,
    reach: tl.constexpr,
) -> None:
    """A softmax that is corrected as each tile of keys comes in, as in FlashAttention."""
    within = tl.arange(0, padded)[None, :]
    columns, inside = tl.program_id(0) * width + within, within < width
    for sequence in range(tl.program_id(1), count, tl.num_programs(1)):
        start, stop = tl.load(borders + sequence), tl.load(borders + sequence + 1)
        if cls_only:
            first, last = sequence, sequence + tl.minimum(stop - start, 1)
        else:
            first, last = start + tl.program_id(2) * query_tile, stop
        for first_query in range(first, last, tl.num_programs(2) * query_tile):
            asking = first_query + tl.arange(0, query_tile)[:, None]
            queries = tl.load(query + asking * query_stride + columns, (asking < last) & inside, 0)
            top = tl.full([query_tile, 1], _UNSEEN, tl.float32)
            total = tl.zeros([query_tile, 1], tl.float32)
            mixed = tl.zeros([query_tile, padded], tl.float32)
            keys_from, keys_to = start, stop
            if reach is not None:
                place = start if cls_only else first_query
                keys_from = tl.maximum(start, place - reach)
                keys_to = tl.minimum(stop, place + query_tile + reach)
            for first_key in range(keys_from, keys_to, key_tile):
                asked = first_key + tl.arange(0, key_tile)
                cells = asked[:, None] * key_stride + columns
                own = (asked[:, None] < stop) & inside
                keys, values = tl.load(key + cells, own, 0), tl.load(value + cells, own, 0)
                scores = tl.where(asked[None, :] < stop, tl.dot(queries, keys.T) * scale, _UNSEEN)
                if reach is not None:
                    gaps = asked[None, :] - (place - first_query + asking)
                    scores = tl.where(tl.abs(gaps) <= reach, scores, _UNSEEN)
                new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
                weights, fading = tl.exp2(scores - new_top), tl.exp2(top - new_top)
                total = total * fading + tl.sum(weights, 1, keep_dims=True)
                mixed = tl.dot(weights.to(values.dtype), values, mixed * fading)
                top = new_top
            mixed *= 1 / total
            if gain is not None:
                mixed = _codes(mixed, tl.load(gain + columns, inside))
            tl.store(result + asking * result_stride + columns, mixed, (asking < last) & inside)
