"""A stage as an ONNX graph over flat tokens."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from h2ce.model.scorer import Scorer
from h2ce.stages.grid import GridBatch

OPSET = 20

_TOKENS, _SEQUENCES, _GRID = {0: "tokens"}, {0: "sequences"}, {0: "sequences", 1: "longest"}
_DYNAMIC_AXES = (_TOKENS, _TOKENS, _TOKENS, _GRID, _GRID, _TOKENS, _SEQUENCES)


def write_graph(scorer: Scorer, example: GridBatch, path: Path) -> None:
    """The weights go to a file beside the graph, since ONNX itself holds 2 GB at most."""
    with _quiet_exporter():
        program = torch.onnx.export(
            scorer,
            tuple(map(torch.from_numpy, example)),
            input_names=GridBatch._fields,
            output_names=["logits"],
            dynamic_shapes=_DYNAMIC_AXES,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the exporting machine's paths.
    program.save(path, external_data=True)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals. What matters to a user is the parity check."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
