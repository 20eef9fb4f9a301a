"""An exported model repository, as its manifest describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec

from h2ce.engines.base import Engine, absent_stage
from h2ce.errors import ModelError
from h2ce.formats.schema import Format
from h2ce.stages.layout import Layout, Stage
from h2ce.stages.tokenize import RequestTokenizer
from h2ce.stages.vocabulary import Vocabulary
from h2ce.versioned import read_versioned

REPOSITORY_VERSION = 1
MANIFEST_FILE = "h2ce.json"
TOKENIZER_FILE = "tokenize/1/tokenizer.json"


def graph_file(stage: Stage) -> str:
    return f"{stage}/1/model.onnx"


class Manifest(msgspec.Struct, frozen=True):
    version: int
    model: str
    engine: Literal["onnxruntime"]
    precision: Literal["fp32"]
    layout: Layout
    format: Format
    parity: dict[Stage, float]
    """The largest logit error against the torch model, measured at export."""
    files: dict[str, int | None]
    """Every file written, with its size, or None for a config that the user may tune."""


@dataclass(frozen=True)
class Repository:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest, and refuse a repository whose files did not all arrive."""
        if not (folder / MANIFEST_FILE).is_file():
            raise ModelError(
                f"{folder} is not an exported repository: it has no {MANIFEST_FILE}. "
                "Make one with `h2ce export MODEL DIR`"
            )
        manifest = read_versioned(folder / MANIFEST_FILE, Manifest, REPOSITORY_VERSION)
        for name, size in manifest.files.items():
            if not (path := folder / name).is_file():
                raise ModelError(f"{path} is missing; copy the whole repository, or export again")
            if size not in (None, found := path.stat().st_size):
                raise ModelError(f"{path} is damaged: it has {found:,} bytes and not {size:,}")
        return cls(folder, manifest)

    def engine(self, stage: Stage) -> Engine:
        if stage not in self.manifest.layout.stages:
            return absent_stage
        from h2ce.engines.onnxruntime import OnnxRuntimeEngine

        return OnnxRuntimeEngine(self.folder / graph_file(stage))

    def tokenizer(self) -> RequestTokenizer:
        vocabulary = Vocabulary(self.folder / TOKENIZER_FILE)
        return RequestTokenizer(self.manifest.format, vocabulary, self.manifest.layout.max_tokens)
