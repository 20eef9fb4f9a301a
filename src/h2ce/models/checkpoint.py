"""A model with its format: loaded from a checkpoint or a plain cross-encoder, and saved."""

import hashlib
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import torch

from h2ce.api.errors import ModelError
from h2ce.models.backbone import read_backbone, weights_digest
from h2ce.models.encoder import EncoderShape
from h2ce.models.families import FAMILIES
from h2ce.models.head import with_channels, with_new_head
from h2ce.models.hub import Located, locate
from h2ce.models.lora import merge_adapters
from h2ce.models.scorer import TOKEN_VECTORS, Scorer
from h2ce.models.sentence_transformers import read_preparation, stated_token_limit
from h2ce.models.weights import Weights, read_weights, write_weights
from h2ce.pipeline.cascade import Cascade
from h2ce.pipeline.formats.schema import BUILT_IN, Format, load_format
from h2ce.pipeline.layout import Layout, Stage
from h2ce.pipeline.tokenize import RequestTokenizer
from h2ce.pipeline.vocabulary import Preparation, Vocabulary
from h2ce.storage.versioned import read_json, read_versioned, sha256_of, write_versioned

CHECKPOINT_VERSION = 3
"""Version 1 had no cascade, and version 2 no anchor."""
CONFIG_FILE = "checkpoint.json"
TOKENIZER_FILE = "tokenizer.json"
IMPLIED_FORMATS = {"amazon/poiss-bge-m3-reranker": "poiss"}


class Base(msgspec.Struct, frozen=True):
    """The cross-encoder that supplies a LoRA checkpoint's frozen weights and its tokenizer."""

    model: str
    revision: str | None
    sha256: str


class Config(msgspec.Struct, frozen=True):
    version: int
    stages: tuple[Stage, ...]
    encoder: EncoderShape
    max_tokens: int
    format: Format
    preparation: Preparation = Preparation()
    base: Base | None = None
    screen_encoder: EncoderShape | None = None
    cascade: Cascade | None = None
    anchor: float = 0.0
    training: dict[str, object] = {}
    distilling: dict[str, object] = {}
    """Records of how the weights were made. Nothing reads them."""

    def __post_init__(self) -> None:
        if self.encoder.family not in FAMILIES:
            raise ValueError(f"this h2ce has no '{self.encoder.family}' encoder; upgrade it")
        parts = (
            Stage.SCREEN in self.stages,
            self.screen_encoder,
            self.cascade and self.cascade.screen,
        )
        if any(parts) != all(parts):
            raise ValueError("a screen must be in `stages`, `screen_encoder` and `cascade` alike")

    def encoder_of(self, stage: Stage) -> EncoderShape:
        return (stage is Stage.SCREEN and self.screen_encoder) or self.encoder


@dataclass(frozen=True)
class Model:
    source: Located
    config: Config
    tokenizer_file: Path
    weights: dict[Stage, Weights]
    """Every tensor of each stage, any adapters still unmerged. Stages share the base's tensors."""
    has_new_head: bool = False
    """Its scores then mean nothing until it is trained."""

    @cached_property
    def tokenizer(self) -> RequestTokenizer:
        vocabulary = Vocabulary(self.tokenizer_file, self.config.preparation)
        if vocabulary.size > self.config.encoder.vocabulary:
            raise ModelError(
                f"cannot use {self.source.name}: its tokenizer has more ids than its weights"
            )
        return RequestTokenizer(self.config.format, vocabulary, self.config.max_tokens)

    @property
    def layout(self) -> Layout:
        config, template = self.config, self.tokenizer.template
        channels = len(config.format.channels)
        layout = Layout(config.stages, template, config.max_tokens, channels)
        return replace(layout, cascade=config.cascade, anchor=config.anchor)

    def digest(self, *more: object) -> str:
        """Of the model's files, and whatever else a resumed run must have in common with this."""
        files = [sha256_of(path) for path in sorted(self.source.folder.glob("*.safetensors"))]
        return hashlib.sha256(msgspec.json.encode([files, *more])).hexdigest()

    def scorer(self, stage: Stage) -> Scorer:
        channels = len(self.config.format.channels)
        try:
            weights = merge_adapters(self.weights[stage])
            return Scorer.from_weights(
                self.config.encoder_of(stage), channels, stage.sides, weights
            )
        except (RuntimeError, KeyError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ModelError(
                f"{self.source.name}: its weights do not fit its config: {cause}"
            ) from None


def load_model(
    model: str | Path, format: str | Path | Format | None = None, *, to_train: bool = False
) -> Model:
    """Load `starter`, a folder or a Hub id. A plain cross-encoder needs its format named.

    One that is to be trained may lack a head, and its format may add fields to a checkpoint's.
    """
    source = locate(model)
    wanted = load_format(format) if isinstance(format, str | Path) else format
    if not (source.folder / CONFIG_FILE).exists():
        return _load_plain(source, wanted, to_train)
    loaded = _load_checkpoint(source)
    own = loaded.config.format
    if wanted is None or wanted == own or (wanted.names(own) and not to_train):
        return loaded
    conflict = own.conflict_with(wanted) if to_train else "only `h2ce train` can add fields"
    if conflict:
        raise ModelError(
            f"{source.name} carries the '{own.name}' format that it was trained on, which differs "
            f"from the '{wanted.name}' given: {conflict}. Leave the format out, or start from a "
            "plain cross-encoder"
        )
    return _with_added_fields(loaded, wanted)


def weights_file(stage: Stage) -> str:
    return f"{stage}.safetensors"


def save_checkpoint(
    folder: Path,
    config: Config,
    tokenizer_file: Path,
    weights: dict[Stage, Weights],
    dtype: torch.dtype = torch.float32,
) -> None:
    """Write the given tensors, which leave out whatever `config.base` supplies."""
    write_versioned(folder / CONFIG_FILE, config)
    if config.base is None:
        shutil.copyfile(tokenizer_file, folder / TOKENIZER_FILE)
    for stage, tensors in weights.items():
        path = folder / weights_file(stage)
        write_weights(path, {name: tensor.to(dtype) for name, tensor in tensors.items()})
        shutil.copymode(folder / CONFIG_FILE, path)  # safetensors ignores the umask.


def save_cascade(
    folder: Path, config: Config, cascade: Cascade | None, model: Model, stage_1: Weights
) -> None:
    """Write `config` with that cascade, and the model's screen if the cascade uses it."""
    screens = {}
    if cascade and cascade.screen:
        screen = screens[Stage.SCREEN] = dict(model.weights[Stage.SCREEN])
        if screen[TOKEN_VECTORS].equal(stage_1[TOKEN_VECTORS]):
            del screen[TOKEN_VECTORS]
    config = msgspec.structs.replace(
        config,
        stages=(*screens, *(stage for stage in config.stages if stage is not Stage.SCREEN)),
        screen_encoder=model.config.screen_encoder if screens else None,
        cascade=cascade,
    )
    save_checkpoint(folder, config, model.tokenizer_file, screens, torch.float16)


def base_of(model: Model) -> Base | None:
    """What adapters trained from this model would refer to. A full checkpoint cannot be one."""
    source = model.source
    if (source.folder / CONFIG_FILE).exists():
        return model.config.base
    return Base(source.name, source.revision, weights_digest(source.folder))


def text_settings(
    source: Located, format: Format | None, positions: int
) -> tuple[Format, int, Preparation]:
    """How a published model reads text: its format, its token limit, and what it does first."""
    if format is None and source.name in IMPLIED_FORMATS:
        format = load_format(IMPLIED_FORMATS[source.name])
    if format is None:
        raise ModelError(
            f"{source.name} does not say what text it was trained on, and a guess would give wrong "
            f"scores; name its format with --format: {', '.join(BUILT_IN)} or a TOML file"
        )
    try:
        if not (source.folder / TOKENIZER_FILE).is_file():
            raise ModelError(f"it has no {TOKENIZER_FILE}; save its fast tokenizer beside it")
        settings = read_json(source.folder / "tokenizer_config.json")
        _check_agree_on_case(source.folder, settings.get("do_lower_case"))
        of_tokenizer = settings.get("model_max_length")
        limit = int(min(positions, stated_token_limit(source.folder) or of_tokenizer or positions))
        preparation = read_preparation(source.folder)
    except (ModelError, msgspec.MsgspecError) as error:
        raise ModelError(f"cannot use {source.name}: {error}") from None
    return format, _max_tokens(source, format, limit, positions), preparation


def _check_agree_on_case(folder: Path, is_lowered: bool | None) -> None:
    """transformers would overrule a BERT tokenizer's own file, which is all that h2ce runs."""
    if is_lowered is None:
        return
    normalizer = read_json(folder / TOKENIZER_FILE).get("normalizer") or {}
    if normalizer.get("lowercase", is_lowered) != is_lowered:
        raise ModelError(
            f"its `do_lower_case` disagrees with its {TOKENIZER_FILE}; load the tokenizer in "
            "transformers, and save it again"
        )


def _max_tokens(source: Located, format: Format, own_limit: int, positions: int) -> int:
    max_tokens = format.max_tokens or own_limit
    if max_tokens > positions:
        raise ModelError(
            f"format '{format.name}' needs {max_tokens} tokens, and {source.name} "
            f"has {positions} positions"
        )
    return max_tokens


def _load_plain(source: Located, format: Format | None, to_train: bool) -> Model:
    backbone = read_backbone(source.folder, source.name)
    if not (backbone.has_head or to_train):
        raise ModelError(
            f"cannot use {source.name}: it has no scoring head, so it is an embedding or language "
            "model and not a cross-encoder; `h2ce train` can give it one"
        )
    shape, stage = backbone.shape, Stage.POINTWISE
    format, max_tokens, preparation = text_settings(source, format, shape.positions)
    config = Config(CHECKPOINT_VERSION, (stage,), shape, max_tokens, format, preparation)
    plain = backbone.weights if backbone.has_head else with_new_head(backbone.weights, shape)
    weights = {stage: with_channels(plain, (), format.channels)}
    return Model(source, config, source.folder / TOKENIZER_FILE, weights, not backbone.has_head)


def _with_added_fields(model: Model, format: Format) -> Model:
    config = model.config
    limit = _max_tokens(model.source, format, config.max_tokens, config.encoder.positions)
    weights = {
        stage: with_channels(own, config.format.channels, format.channels, stage.sides)
        for stage, own in model.weights.items()
    }
    config = msgspec.structs.replace(config, format=format, max_tokens=limit)
    return replace(model, config=config, weights=weights)


def _load_checkpoint(source: Located) -> Model:
    config = read_versioned(source.folder / CONFIG_FILE, Config, CHECKPOINT_VERSION)
    tokenizer_folder, frozen = source.folder, {}
    if config.base is not None:
        try:
            base = locate(config.base.model, config.base.revision)
        except ModelError as error:
            raise ModelError(f"{source.name} holds adapters and needs its base: {error}") from None
        backbone = read_backbone(base.folder, base.name)
        if weights_digest(base.folder) != config.base.sha256:
            raise ModelError(f"{base.name} has changed since {source.name} was trained over it")
        tokenizer_folder, frozen = base.folder, backbone.weights
    weights = {
        stage: ({} if stage is Stage.SCREEN else frozen)
        | read_weights(source.folder / weights_file(stage))
        for stage in config.stages
    }
    if Stage.SCREEN in weights and TOKEN_VECTORS in weights[Stage.POINTWISE]:
        weights[Stage.SCREEN].setdefault(TOKEN_VECTORS, weights[Stage.POINTWISE][TOKEN_VECTORS])
    return Model(source, config, tokenizer_folder / TOKENIZER_FILE, weights)
