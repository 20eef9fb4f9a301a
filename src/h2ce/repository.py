"""An exported model repository, as its manifest describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from h2ce.api.errors import ModelError
from h2ce.api.target import Device, EngineName, Target
from h2ce.engines.base import Engine
from h2ce.engines.parity import Parity, Reference
from h2ce.engines.tensorrt import Platform, TensorRTEngine
from h2ce.pipeline.formats.schema import Format
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.model_info import ModelInfo
from h2ce.pipeline.pack import MAX_ROWS
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.pipeline.vocabulary import Preparation, Vocabulary
from h2ce.storage.versioned import read_versioned, sha256_of

REPOSITORY_VERSION = 3
"""Version 2 had no anchor, and other derived files for Triton. Version 1 had no cascade either."""
MANIFEST_FILE = "h2ce.json"
TOKENIZER_PATH = "tokenize/1/tokenizer.json"
_ROUNDS_FOR_A_CUDA_GRAPH = 8  # Their stale answers are said to come and go.


def engine_file(stage: Stage, engine: EngineName) -> str:
    suffix = {"tensorrt": "plan", "torch": "safetensors"}.get(engine, "onnx")
    return f"{stage}/1/model.{suffix}"


def token_vectors_file(stage: Stage) -> str:
    """They are most of a multilingual model, so they lie outside the graph, to be shared.

    A stage with no such file has the vectors of the stage before it, or else its graph holds them.
    """
    return f"{stage}/1/token_vectors.npy"


def token_vectors_path(folder: Path, stage: Stage) -> Path | None:
    up_to_it = list(Stage)[: list(Stage).index(stage) + 1]
    paths = (folder / token_vectors_file(each) for each in reversed(up_to_it))
    return next(filter(Path.exists, paths), None)


def reference_file(stage: Stage) -> str:
    """Lets an engine be checked without torch: a plan when it is built, and any when served."""
    return f"{stage}/1/reference.npz"


class Manifest(msgspec.Struct, frozen=True):
    version: int
    model: str
    target: Target
    layout: Layout
    format: Format
    preparation: Preparation = Preparation()
    platform: Platform | None = None
    """Set for TensorRT plans."""
    cuda_graph_rows: tuple[int, ...] = ()
    """The batches that Triton replays as CUDA graphs. Those in between are padded."""
    parity: dict[Stage, Parity] = {}
    files: dict[str, int | None] = {}
    """Every file written, with its size, or None for one that is derived, and may be absent."""
    sha256: dict[str, str] = {}
    """Of each file that has a size."""

    @property
    def info(self) -> ModelInfo:
        layout, precision = self.layout, self.target.precision
        return ModelInfo(self.model, self.format, layout.cascade, layout.max_tokens, precision)

    @property
    def digest(self) -> str:
        """Of its engines' files, and of the settings that change a ranking as weights do."""
        files = sorted(each for name, each in self.sha256.items() if not name.endswith(".npz"))
        return sha256(msgspec.json.encode([files, self.layout, self.format])).hexdigest()


@dataclass(frozen=True)
class Repository:
    folder: Path
    manifest: Manifest
    beside: Sequence["Repository"] = ()
    """Others in the same server. Token vectors that one of them has too are read from its file."""

    @classmethod
    def open(cls, folder: Path, beside: Sequence["Repository"] = ()) -> Self:
        """Read the manifest, and refuse a repository whose files did not all arrive."""
        if not (folder / MANIFEST_FILE).is_file():
            raise ModelError(
                f"{folder} is not an exported repository: it has no {MANIFEST_FILE}. "
                "Make one with `h2ce export MODEL DIR`"
            )
        manifest = read_versioned(folder / MANIFEST_FILE, Manifest, REPOSITORY_VERSION)
        for name, size in manifest.files.items():
            if size is None:
                continue
            if not (path := folder / name).is_file():
                raise ModelError(f"{path} is missing; copy the whole repository, or export again")
            if size != (found := path.stat().st_size):
                raise ModelError(f"{path} is damaged: it has {found:,} bytes and not {size:,}")
        return cls(folder, manifest, beside)

    def verify(self) -> None:
        """Read every weight. A damaged one may still load, and spoil only some texts' scores."""
        for name, digest in self.manifest.sha256.items():
            if sha256_of(path := self.folder / name) != digest:
                raise ModelError(f"{path} is damaged: it has changed since it was exported")

    def device(self, name: str | None = None) -> Device:
        """The named device, if the engines are fit for it. By default, the one they are for."""
        target, platform = self.manifest.target, self.manifest.platform
        device = Device.named(name or target.device)
        if device.kind == "cuda" and target.device == "cpu":
            raise ModelError(f"{self.folder} was exported for a CPU; export with --device cuda")
        if platform is not None:
            if device.kind == "cpu":
                raise ModelError(f"{self.folder} holds TensorRT plans, which need a GPU")
            platform.check(device)
        return device

    def engine(self, stage: Stage, device: Device) -> Engine:
        manifest, vectors = self.manifest, token_vectors_path(self.folder, stage)
        if vectors is not None:
            digest = manifest.sha256.get(vectors.relative_to(self.folder).as_posix())
            files = ((r, *each) for r in self.beside for each in r.manifest.sha256.items())
            vectors = next((r.folder / name for r, name, own in files if own == digest), vectors)
        return open_engine(self.folder, manifest.target, manifest.layout, stage, device, vectors)

    def check(self, stage: Stage, engine: Engine, is_thorough: bool = True) -> None:
        """As it is served. An export cannot see this machine's processor, or Triton's backends."""
        manifest, reference = self.manifest, self._references[stage]
        judging = manifest.target.precision, f"the served {stage} stage"
        reference.check(engine, *judging)
        rounds = dict.fromkeys([1, *manifest.cuda_graph_rows], 1)
        if manifest.platform and is_thorough:
            rounds |= {manifest.layout.row_shape(stage).usual_rows: 1, MAX_ROWS: 1}
            rounds |= dict.fromkeys(manifest.cuda_graph_rows, _ROUNDS_FOR_A_CUDA_GRAPH)
        for rows, count in rounds.items():
            reference.check_in_turns(engine, rows, *judging, rounds=count)

    @cached_property
    def _references(self) -> dict[Stage, Reference]:
        """Read once, since a new export may take the folder's place while this one is served."""
        stages = self.manifest.layout.stages
        return {stage: Reference.load(self.folder / reference_file(stage)) for stage in stages}

    def tokenizer(self) -> RequestTokenizer:
        vocabulary = Vocabulary(self.folder / TOKENIZER_PATH, self.manifest.preparation)
        return RequestTokenizer(self.manifest.format, vocabulary, self.manifest.layout.max_tokens)


def open_engine(
    folder: Path, target: Target, layout: Layout, stage: Stage, device: Device, vectors: Path | None
) -> Engine:
    """Only the engine that is used is imported, so only it need be installed."""
    path, shape = folder / engine_file(stage, target.engine), layout.row_shape(stage)
    # Mapped, so that all processes share the pages, and only those of tokens that occur.
    table = None if vectors is None else np.asarray(np.load(vectors, mmap_mode="c"))
    match target.engine:
        case "onnxruntime":
            from h2ce.engines.onnxruntime import onnx_engine

            return onnx_engine(path, shape, device, table)
        case "openvino":
            from h2ce.engines.openvino import OpenVinoEngine

            return OpenVinoEngine(path, target.precision, table)
        case "tensorrt":
            return TensorRTEngine(path, shape, device)
        case "torch":
            from h2ce.engines.torch import torch_engine
            from h2ce.models.scorer import Scorer

            return torch_engine(Scorer.load(path, table), shape, target.precision, device)
