"""Seeded weights and requests for the GPU check, which has no network."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from h2ce.models.encoder import EncoderShape
from h2ce.models.scorer import Scorer
from h2ce.pipeline.cascade import Cascade, Contenders, Plan, Screen
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.sequences import Sides, Template, Tokenized

Shapes = dict[Stage, EncoderShape]

_LARGE = EncoderShape(250_002, 512, 1024, 24, 16, 4096, 1e-5)
_SMALL = EncoderShape(250_002, 512, 384, 12, 12, 1536, 1e-5)
_TINY = EncoderShape(1000, 256, 32, 2, 2, 64, 1e-5)
_OF_MODERN_BERT: dict[str, Any] = {"family": "modernbert", "is_gated": True, "pooling": "mean"} | {
    "rotary": ((160_000.0, None), (10_000.0, 64), (10_000.0, 64)) * 8,
    "head_activation": "gelu",
    "head_norm_epsilon": 1e-5,
}
MODERN_BERT = EncoderShape(50_368, 8192, 768, 22, 12, 1152, 1e-5, **_OF_MODERN_BERT)
"""The base size, as the GTE reranker has it."""
TINY_MODERN_BERT = replace(_TINY, **_OF_MODERN_BERT)
FULL_SIZE: Shapes = {Stage.SCREEN: _SMALL, Stage.POINTWISE: _LARGE, Stage.PAIRWISE: _LARGE}
"""The paper's model, behind the multilingual MiniLM, which has its tokenizer."""
TINY: Shapes = dict.fromkeys(Stage, _TINY) | {Stage.SCREEN: replace(_TINY, feed_forward=16)}

_SCREEN_COST = round(_SMALL.products_for_a_token / _LARGE.products_for_a_token, 4)
CASCADE = Cascade(Contenders(6, margin=100), Screen(0.32, _SCREEN_COST))
"""Margins mean nothing to random weights, so the counts are fixed: 32 in 100, and 15 pairs."""
LAYOUT = Layout(tuple(Stage), Template((0,), (2, 2), (2,)), 256, channels=3, cascade=CASCADE)

_QUERY_TOKENS, _PLACE_TOKENS, _PLACE_TOKENS_SPREAD = 8, 38, 9


class Case(NamedTuple):
    candidates: int
    is_exact: bool

    @property
    def plan(self) -> Plan:
        return Plan.of(CASCADE, exact=self.is_exact)

    def __str__(self) -> str:
        return f"{self.candidates} places, {'exact' if self.is_exact else 'cascade'}"


CASES = [Case(count, is_exact) for count in (100, 1000) for is_exact in (True, False)]


@torch.no_grad()
def random_scorer(shape: EncoderShape, stage: Stage, device: torch.device) -> Scorer:
    """Scaled so that logits depend on the text, and differ about as much as a trained model's."""
    torch.manual_seed(list(Stage).index(stage))
    with device:
        scorer = Scorer(shape, LAYOUT.channels, stage.sides).eval()
    for name, weight in scorer.encoder.layers.named_parameters():
        if name.endswith(("query.weight", "key.weight")):
            weight.mul_(3)  # Even attention would average a mistake in the mask away.
    scorer.head.logit.weight.mul_(10)
    return scorer


def random_request(shapes: Shapes, candidates: int, seed: int) -> Tokenized:
    """100 candidates and their 90 pairs come to about 13,000 tokens, as in the paper."""
    random, vocabulary = np.random.default_rng(seed), shapes[Stage.POINTWISE].vocabulary
    lengths = random.normal(_PLACE_TOKENS, _PLACE_TOKENS_SPREAD, candidates).clip(8, 100)
    lengths = lengths.round().astype(np.int32)
    numbers = np.ones((candidates, LAYOUT.channels, 2), np.float32)
    numbers[..., 0] = random.normal(size=numbers.shape[:2])
    ids = random.integers(4, vocabulary, _QUERY_TOKENS + lengths.sum(), dtype=np.int32)
    query, sides = ids[:_QUERY_TOKENS], Sides(ids[_QUERY_TOKENS:], lengths, numbers)
    return Tokenized.uncut(LAYOUT.template, query, sides)
