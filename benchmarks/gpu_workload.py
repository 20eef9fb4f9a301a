"""Seeded weights and requests for the GPU check, which has no network and no tokenizer."""

import numpy as np
import torch

from h2ce.models.bert import EncoderShape
from h2ce.models.scorer import Scorer
from h2ce.pipeline.layout import TWO_STAGES, Layout, Stage
from h2ce.pipeline.sequences import Sides, Template, Tokenized, splice

LARGE = EncoderShape(250_002, 512, 1024, 24, 16, 4096, 1e-5)
TINY = EncoderShape(100, 256, 32, 2, 2, 64, 1e-5)
LAYOUT = Layout(TWO_STAGES, Template((0,), (2, 2), (2,)), max_tokens=256, channels=3)

_QUERY_TOKENS, _PLACE_TOKENS, _PLACE_TOKENS_SPREAD = 8, 38, 9


@torch.no_grad()
def random_scorer(shape: EncoderShape, stage: Stage) -> Scorer:
    """Scaled so that logits depend on the text, and differ about as much as a trained model's."""
    torch.manual_seed(stage.sides)
    scorer = Scorer(shape, LAYOUT.channels, stage.sides).eval()
    for name, weight in scorer.encoder.layers.named_parameters():
        if name.endswith(("query.weight", "key.weight")):
            weight.mul_(3)  # Even attention would average a mistake in the mask away.
    scorer.head.logit.weight.mul_(10)
    return scorer


def random_request(shape: EncoderShape, candidates: int, seed: int) -> Tokenized:
    """100 candidates and their 90 pairs come to about 13,000 tokens, as real places do."""
    random = np.random.default_rng(seed)
    lengths = random.normal(_PLACE_TOKENS, _PLACE_TOKENS_SPREAD, candidates).clip(8, 100)
    lengths = lengths.round().astype(np.int32)
    numbers = np.ones((candidates, LAYOUT.channels, 2), np.float32)
    numbers[..., 0] = random.normal(size=numbers.shape[:2])
    ids = random.integers(4, shape.vocabulary, _QUERY_TOKENS + lengths.sum(), dtype=np.int32)
    query, sides = ids[:_QUERY_TOKENS], Sides(ids[_QUERY_TOKENS:], lengths, numbers)
    singles = splice(LAYOUT.template, query, len(query), sides, np.arange(candidates)[:, None])
    uncut = np.zeros(candidates, bool)
    return Tokenized(singles, uncut, query, sides, uncut)


def flops_for_a_token(shape: EncoderShape) -> int:
    """In the matrix products of every layer. Attention adds a few percent."""
    return 2 * shape.layers * shape.width * (4 * shape.width + 2 * shape.feed_forward)
