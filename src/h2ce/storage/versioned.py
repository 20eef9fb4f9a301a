"""Files that outlive a release. Each states its version, which is checked before all else."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from h2ce.api.errors import ModelError


def read_versioned[Document: msgspec.Struct](
    path: Path,
    kind: type[Document],
    version: int,
    decode: Callable[[str], Any] = msgspec.json.decode,
) -> Document:
    """Read a file of any version up to this one. A later release's says so, and is not misread."""
    try:
        content = decode(path.read_text(encoding="utf-8-sig"))
        stated = content.get("version") if isinstance(content, dict) else None
        if isinstance(stated, int) and not 1 <= stated <= version:
            raise ModelError(
                f"{path} has version {stated} and this h2ce reads up to {version}; "
                "if a later release wrote it, upgrade h2ce"
            )
        return msgspec.convert(content, kind)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise ModelError(f"{path}: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """A published model's settings, which are empty if it has no such file."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict) if path.exists() else {}
    except msgspec.DecodeError as error:
        raise ModelError(f"{path.name}: {error}") from None


def write_versioned(path: Path, document: msgspec.Struct) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
