"""Write a file or a folder so that it appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def published(destination: Path) -> Iterator[Path]:
    """Yield a path for a draft, which replaces `destination` only if the block succeeds."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}.", dir=destination.parent) as tmp:
        draft, previous = Path(tmp, "draft"), Path(tmp, "previous")
        yield draft
        try:
            if destination.exists():
                destination.rename(previous)
            draft.rename(destination)
        except BaseException:
            if previous.exists() and not destination.exists():
                previous.rename(destination)
            raise


@contextmanager
def published_folder(destination: Path) -> Iterator[Path]:
    with published(destination) as draft:
        draft.mkdir()
        yield draft
