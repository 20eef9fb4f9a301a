"""Find a model's folder, on disk or on the Hugging Face Hub."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from h2ce.api.errors import ModelError

STARTER = "starter"
_STARTER_FOLDER = Path(__file__).parents[1] / STARTER
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
# Data only: no code and no pickle is ever fetched.
_FILES = [
    "config.json",
    "checkpoint.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "[0-9]_*/config.json",
    "[0-9]_*/model.safetensors",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "screen.safetensors",
    "pointwise.safetensors",
    "pairwise.safetensors",
]


class Located(NamedTuple):
    folder: Path
    name: str
    """A Hub id or an absolute path, which finds the model again from any directory."""
    revision: str | None

    @property
    def label(self) -> str:
        """Says which model this is, without a path of this machine."""
        return f"{self.name}@{self.revision}" if self.revision else self.folder.name


def locate(model: str | Path, revision: str | None = None) -> Located:
    """A Hub id may end in `@` and a branch, tag or commit."""
    if model == STARTER:
        return Located(_STARTER_FOLDER, STARTER, None)
    if Path(model).is_dir():
        folder = Path(model).resolve()
        return Located(folder, str(folder), None)
    if isinstance(model, Path) or not _HUB_ID.fullmatch(model):
        raise ModelError(f"model '{model}' is not a folder, a Hub id or '{STARTER}'")
    model, _, pinned = (asked := model).partition("@")

    # The library reads these as it loads.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(model, revision=pinned or revision, allow_patterns=_FILES))
    except Exception as error:  # The Hub's errors and its HTTP library's share no other base.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"model '{asked}' is not a folder, and fetching it from the Hub failed: {cause}"
        ) from None
    return Located(folder, model, folder.name)
