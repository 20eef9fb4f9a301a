"""The five steps in one process. The Triton ensemble runs the same functions, a model each."""

from collections.abc import Mapping
from dataclasses import dataclass

from h2ce.engines.base import Engine
from h2ce.pipeline.candidates import pack_candidates
from h2ce.pipeline.copeland import Ranked, rank
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.pairs import pack_pairs
from h2ce.pipeline.sequences import Tokenized


@dataclass(frozen=True)
class Pipeline:
    layout: Layout
    engines: Mapping[Stage, Engine]

    def __call__(self, tokens: Tokenized, top_k: int, half_matrix: bool) -> Ranked:
        rows, candidates = pack_candidates(self.layout, tokens, top_k, half_matrix)
        rows, shortlist = pack_pairs(self.layout, candidates, self.engines[Stage.POINTWISE](rows))
        return rank(shortlist, self.engines[Stage.PAIRWISE](rows))
