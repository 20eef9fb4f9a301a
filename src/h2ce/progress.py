"""Progress for long work. It goes to standard error, so that output can be piped."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

_SECONDS_BETWEEN_LOG_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[[str], None]]:
    """Yield a function to call after each unit, with a note. A log file gets plain lines."""
    columns = [
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}"),
    ]
    logged_at = time.monotonic()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")

        def advance(note: str) -> None:
            nonlocal done, logged_at
            done += 1
            bar.update(task, completed=done, note=note)
            due = done == total or time.monotonic() - logged_at > _SECONDS_BETWEEN_LOG_LINES
            if due and not console.is_terminal:
                console.print(f"{title} {done}/{total} {note}")
                logged_at = time.monotonic()

        yield advance
