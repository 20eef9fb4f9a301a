"""Progress for long work. It goes to standard error, so that output can be piped."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, Task, TextColumn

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


class NestedProgress:
    """A bar for each phase that is under way. A log file gets the outermost phase's steps."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._open: dict[str, Task] = {}

    def start(self, name: str, steps: int) -> None:
        self._bars.add_task("  " * len(self._open) + escape(name), total=steps)
        self._open[name] = self._bars.tasks[-1]

    def advance(self, name: str) -> None:
        if task := self._open.get(name):
            self._bars.advance(task.id)
            if not console.is_terminal and name == next(iter(self._open)):
                console.print(f"{name} {task.completed:.0f}/{task.total}")

    def finish(self, name: str) -> None:
        if task := self._open.pop(name, None):
            self._bars.remove_task(task.id)


@contextmanager
def nested_progress() -> Iterator[NestedProgress]:
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        yield NestedProgress(bars)
