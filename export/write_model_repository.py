"""Write model_repository/: the TensorRT ensemble of a two-stage XLM-R model, without weights."""

import sys
from pathlib import Path

from h2ce.api.target import Target
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.layout import TWO_STAGES, Layout
from h2ce.pipeline.sequences import Template
from h2ce.repository import REPOSITORY_VERSION, Manifest
from h2ce.serve.configs import derived_configs, triton_files, write_files

XLM_R = Template(opening=(0,), border=(2, 2), closing=(2,))

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "model_repository"
format = load_format("h2ce")
assert format.max_tokens is not None
layout = Layout(TWO_STAGES, XLM_R, format.max_tokens, len(format.channels), anchor=1.0)
manifest = Manifest(
    REPOSITORY_VERSION, "example", Target("tensorrt", "fp16", "cuda"), layout, format
)
write_files(folder, triton_files(derived_configs(manifest)))
