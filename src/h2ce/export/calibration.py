"""Choose each layer's 8-bit ranges from the activations that real sequences give it."""

from functools import partial

import torch
from torch import Tensor, nn

from h2ce.engines.torch import TorchEngine
from h2ce.models.encoder import SHARING_AN_INPUT
from h2ce.models.quantized import InputRange, QuantizedLinear, largest_code
from h2ce.models.scorer import Scorer
from h2ce.pipeline.sequences import Sequences

_EQUALISING = (0.55, 0.7, 0.85, 1.0)
"""How far channels are evened out. More spares the inputs, and costs the weights."""
_HEADROOM = 1.25
"""Unseen text goes past the ranges that were seen, and clipping costs more than coarser steps."""
_SAMPLE_TOKENS = 512


class _Observer:
    def __init__(self, linear: nn.Linear, share_to_keep: float) -> None:
        self._total, self._count = linear.weight.new_zeros(linear.in_features), 0
        self.low, self.high = self._total + torch.inf, self._total - torch.inf
        self._share, self._kept = share_to_keep, [linear.weight.new_empty(0, linear.in_features)]
        self.hook = linear.register_forward_pre_hook(lambda _, inputs: self._see(inputs[0]))

    @property
    def mean(self) -> Tensor:
        return self._total / self._count

    @property
    def sample(self) -> Tensor:
        return torch.cat(self._kept)

    def _see(self, tokens: Tensor) -> None:
        self.low, self.high = self.low.minimum(tokens.amin(0)), self.high.maximum(tokens.amax(0))
        self._total, self._count = self._total + tokens.sum(0), self._count + len(tokens)
        self._kept.append(tokens[:: max(1, round(1 / self._share))].clone())


@torch.no_grad()
def quantized(scorer: Scorer, sequences: Sequences, kind: torch.dtype) -> Scorer:
    """A copy in 8 bits, on the scorer's device. The last layer stays as it is."""
    linears = {
        name: module for name, module in scorer.named_modules() if isinstance(module, nn.Linear)
    }
    # Layers that read the same input share its ranges, so that it is quantised once.
    groups = [
        [path for name in group if (path := f"encoder.layers.{depth}.{name}") in linears]
        for depth in range(scorer.encoder.shape.layers - 1)
        for group in SHARING_AN_INPUT
    ]
    share = _SAMPLE_TOKENS / len(sequences.token_ids)
    observers = [_Observer(linears[group[0]], share) for group in groups]
    TorchEngine(scorer)(sequences)

    rough = scorer.in_precision("fp32")
    for group, seen in zip(groups, observers, strict=True):
        seen.hook.remove()
        own = [linears[name] for name in group]
        options = (
            [
                QuantizedLinear.of(each, _range(own, seen, strength, kind), seen.mean, kind)
                for each in own
            ]
            for strength in _EQUALISING
        )
        best = min(options, key=partial(_error, own, seen.sample))
        for name, layer in zip(group, best, strict=True):
            rough.set_submodule(name, layer)
    return rough


def _range(
    linears: list[nn.Linear], seen: _Observer, strength: float, kind: torch.dtype
) -> InputRange:
    # Integer codes are evenly spaced, so they are centred. A float's are finest around zero.
    centre = (seen.low + seen.high) / 2 * (not kind.is_floating_point)
    reach = torch.maximum(seen.high - centre, centre - seen.low)
    reach = _HEADROOM * reach.clamp(
        min=max(1e-3, reach.median().item() / 2)
    )  # A rare channel's too.
    weight_size = torch.cat([each.weight for each in linears]).norm(dim=0).clamp(min=1e-6)
    step = reach**strength / weight_size ** (1 - strength)
    step *= (reach / step).max() / largest_code(kind)
    return InputRange((centre / step).round() * step, step)  # Zero stays exact: GELU gives many.


def _error(linears: list[nn.Linear], sample: Tensor, quantized: list[QuantizedLinear]) -> float:
    pairs = zip(linears, quantized, strict=True)
    return sum(float((exact(sample) - rough(sample)).square().sum()) for exact, rough in pairs)
