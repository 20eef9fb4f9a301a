"""A live server whose engines a test can hold and break, through the files of a folder.

`python -m tests.sabotage FOLDER serve ...` is `h2ce serve ...` with such engines.
"""

import pkgutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from h2ce.serve import configs, watchdog

PROJECT = Path(__file__).parents[1]
CALLS_IN_A_CHECK = 5
"""Of one stage: its corners, and then two batches in turns."""
CALLS_FOR_THE_WHOLE_PATH = 4
"""In a check of two stages: each through the ensemble, and then alone."""
_HOOK = """
import sys
sys.path.append({project!r})
from tests.sabotage import Sabotage
Sabotage({folder!r}).install()
"""
_RAISING = {
    "admission": ("h2ce.serve.front.guess_tokens", lambda _, text, plan: text.query),
    "a call": ("h2ce.serve.front.Front._advance", lambda _, request: request.text.query),
    "answering": ("h2ce.serve.front.Front._answer", lambda _, request, ranked: request.text.query),
    "tokenize": (
        "h2ce.pipeline.tokenize.RequestTokenizer.__call__",
        lambda _, text, *rest: text.query,
    ),
}


class Sabotage:
    def __init__(self, folder):
        self.folder = Path(folder)

    @property
    def program(self):
        return "env", f"PYTHONPATH={PROJECT}", sys.executable, "-m", __name__, self.folder

    @contextmanager
    def applied(self):
        hook = _HOOK.format(project=str(PROJECT), folder=str(self.folder))
        with mock.patch.object(configs, "_SOURCE", configs._SOURCE + hook):
            yield

    def set(self, **settings):
        """`turns` engine calls may run in all; the next `failures` fail; and the front waits
        `patience` seconds for a call. With `lag`, a call gets the logits of the last of its shape.
        With `sticky`, a failure breaks its process's CUDA context. `delay` is added to each call.
        `hop` is added to the logits between an engine and the next step. None unsets.
        Pieces are sized as if the server's pace were `pace`, which is 0 unless it is set.

        The query "raise in PLACE" raises there, where PLACE is a key of `_RAISING`.
        """
        for name, value in settings.items():
            (draft := self.folder / "draft").write_text("" if value is None else str(value))
            draft.replace(self.folder / name)
        return self

    def calls(self):
        """The stage and the tokens of each engine call that has begun."""
        lines = self._text("calls").splitlines()
        return [(stage, int(tokens)) for stage, tokens in map(str.split, lines)]

    def hold(self):
        """Every later call waits for its turn. Return how many there have been."""
        self.set(turns=(count := len(self.calls())))
        return count

    def install(self):
        if patience := self._number("patience", 0):
            watchdog.LEAST_PATIENCE_SECONDS, watchdog._PATIENCE_IN_USUAL_TIMES = patience, 0
        from h2ce.repository import Repository
        from h2ce.serve import ensemble, pieces

        tokens = pieces.Amount.tokens
        pieces.Amount.tokens = lambda own, device, _=0: tokens(own, device, self._number("pace", 0))

        ensemble._SECONDS_BETWEEN_GPU_CHECKS = self._number("check_every", 30)
        open_engine = Repository.engine
        Repository.engine = lambda own, stage, device: self._wrapped(
            stage, open_engine(own, stage, device)
        )
        self._install_faults_of_code()

    def _install_faults_of_code(self):
        from h2ce.serve import steps

        def raising(place, function, query_of):
            def wrapped(*arguments, **options):
                if query_of(*arguments) == f"raise in {place}":
                    raise ZeroDivisionError(query_of(*arguments))
                return function(*arguments, **options)

            return wrapped

        for place, (path, query_of) in _RAISING.items():
            mock.patch(path, raising(place, pkgutil.resolve_name(path), query_of)).start()

        def shifted(request, read=steps.inputs_of):
            inputs = read(request)
            return inputs | {k: inputs[k] + self._number("hop", 0) for k in {"LOGITS"} & {*inputs}}

        steps.inputs_of = shifted

    def _wrapped(self, stage, engine):
        earlier = {}

        def score(sequences):
            tokens, number = len(sequences.token_ids), len(self.calls()) + 1
            if failures := self._number("failures", 0):
                self.set(failures=failures - 1)
            with (self.folder / "calls").open("a") as calls:
                calls.write(f"{stage} {tokens}\n")
            while number > self._number("turns", number):
                time.sleep(0.01)
            if failures and self._number("sticky", 0):
                import torch

                torch.zeros(1).cuda()[torch.tensor([7]).cuda()].item()  # Out of range.
            if failures:
                raise RuntimeError("the engine broke")
            time.sleep(self._number("delay", 0))
            logits = engine(sequences)
            stale, earlier[len(logits)] = earlier.get(len(logits), logits), logits
            return stale if self._number("lag", 0) else logits

        return score

    def _number(self, name, default):
        return float(self._text(name) or default)

    def _text(self, name):
        return path.read_text() if (path := self.folder / name).exists() else ""


if __name__ == "__main__":
    from h2ce.cli.app import main

    with Sabotage(sys.argv.pop(1)).applied():
        main()
