"""The GPU check's report, on disk after every result: the next step may crash, or hang."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Figures = dict[str, Any]
Step = Callable[[], Iterator[tuple[str, Any]]]


class Skipped(Exception):
    """Its message says what the machine lacks."""


def require(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise Skipped(f"not installed: {', '.join(missing)}")


class Report:
    def __init__(self, path: Path, steps: dict[str, Step]) -> None:
        self._path, self._steps, self._lock = path, steps, threading.Lock()
        self.figures: dict[str, Figures] = {name: {"skipped": "not reached"} for name in steps}

    def fill(self, minutes: float, clean_up: Callable[[], None]) -> None:
        """Nothing can interrupt a library's own code, so the limit ends the process."""
        limit = threading.Timer(60 * minutes, self._run_out_of_time, [clean_up])
        limit.daemon = True
        limit.start()
        for name, step in self._steps.items():
            print(f"{name} ...", file=sys.stderr)
            start, self.figures[name] = time.monotonic(), {}
            self._note(name, "unfinished", True)
            try:
                for key, value in step():
                    self._note(name, key, value)
            except Skipped as reason:
                self._note(name, "skipped", str(reason))
            except Exception:
                self._note(name, "failed", traceback.format_exc())
            self._note(name, "unfinished", None)
            self._note(name, "seconds", round(time.monotonic() - start))
        limit.cancel()

    def print(self) -> None:
        print(*(f"{key}: {value}" for key, value in self.figures["card"].items()), sep="; ")
        print(
            "\n| Step | Request | Median ms | p99 ms | Engine ms | Floor ms |"
            + "\n"
            + "|---" * 6
            + "|"
        )
        columns = "median_ms", "p99_ms", "engine_ms", "floor_ms"
        for name, figures in self.figures.items():
            for case, timing in figures.items():
                if isinstance(timing, dict) and "median_ms" in timing:
                    cells = (f"{timing[key]:.1f}" if key in timing else "" for key in columns)
                    print(f"| {' | '.join([name, case, *cells])} |")
        for name, figures in self.figures.items():
            for outcome in figures.keys() & {"skipped", "failed"}:
                print(f"\n{name} {outcome}: {figures[outcome]}", end="")
        print(flush=True)

    @property
    def has_failed(self) -> bool:
        return any("failed" in figures for figures in self.figures.values())

    def _note(self, step: str, key: str, value: object) -> None:
        with self._lock:
            self.figures[step][key] = value
            if value is None:
                del self.figures[step][key]
            draft = self._path.with_name(f"{self._path.name}.draft")
            draft.write_text(json.dumps(self.figures, indent=1) + "\n")
            draft.replace(self._path)

    def _run_out_of_time(self, clean_up: Callable[[], None]) -> None:
        for name, figures in self.figures.items():
            if "seconds" not in figures:
                self._note(name, "skipped", "out of time; give more --minutes, or fewer --steps")
        self.print()
        try:
            clean_up()
        finally:
            os._exit(int(self.has_failed))
