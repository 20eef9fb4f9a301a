"""A stage as an ONNX graph: over flat tokens for a CPU, or over packed rows for a GPU."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from h2ce.api.contract import Tensors
from h2ce.models.attention import GridAttention, RowAttention
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.grid import TOKEN_VECTORS_INPUT, GridBatch
from h2ce.pipeline.pack import LOGITS, RowShape
from h2ce.pipeline.sequences import Sequences

OPSET = 20


class _Graph(nn.Module):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer
        self.eval()


class _FlatGraph(_Graph):
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        *tokens, grid, visible, cells, numbers = inputs
        logits: Tensor = self.scorer(tokens, GridAttention(grid, visible, cells), numbers)
        return logits


class _RowGraph(_Graph):
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        *tokens, segments, cls_offsets, numbers = inputs
        attention = RowAttention(segments, cls_offsets, self.scorer.encoder.tokens.weight.dtype)
        logits: Tensor = self.scorer(tokens, attention, numbers)
        return logits


def write_flat_graph(scorer: Scorer, shape: RowShape, path: Path) -> None:
    # No size is 1 or equals another, so the tracer can take none of them for a constant.
    lengths = np.array([4, 5, 2])
    ids, types = np.zeros((2, lengths.sum()), np.int32)
    numbers = np.zeros((len(lengths), shape.sides, shape.channels, 2), np.float32)
    # The engine looks each token's vector up, so the graph is written without the table.
    inputs = GridBatch.of(Sequences(ids, types, lengths, numbers))._asdict()
    vectors = scorer.encoder.tokens.weight.detach().numpy()[inputs.pop("token_ids")]
    example, scorer = {TOKEN_VECTORS_INPUT: vectors, **inputs}, scorer.in_precision("fp32")
    scorer.encoder.set_submodule("tokens", nn.Identity())
    tokens, grid = {0: "tokens"}, {0: "sequences", 1: "longest"}
    axes = [tokens, tokens, tokens, grid, grid, tokens, {0: "sequences"}]
    _write(_FlatGraph(scorer), example, axes, path)


def write_row_graph(scorer: Scorer, shape: RowShape, path: Path) -> None:
    example = as_tensors(shape.padding(3))
    _write(_RowGraph(scorer), example, [{0: "rows"}] * len(example), path)


def _write(graph: _Graph, example: Tensors, axes: list[dict[int, str]], path: Path) -> None:
    """The weights go to a file beside the graph, since ONNX itself holds 2 GB at most."""
    with quiet_exporter():
        program = torch.onnx.export(
            graph,
            ([torch.tensor(array) for array in example.values()],),
            input_names=list(example),
            output_names=[LOGITS],
            dynamic_shapes=(axes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the exporting machine's paths.
    program.save(path, external_data=True)


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """It warns of its own internals. What matters to a user is the parity check."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
