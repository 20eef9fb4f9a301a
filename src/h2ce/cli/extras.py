"""What to install when a command lacks a module: all that it needs, and not one extra at a time."""

from collections.abc import Sequence

_OF_COMMAND = {
    "export": "export",
    "build": "tensorrt",
    "serve": "serve",
    "configure": "runtime",
    "rest": "rest",
    "train": "train",
    "distill": "train",
    "evaluate": "evaluate",
}
_OF_MODULE = {
    "torch": "export",
    "safetensors": "export",
    "tensorrt": "tensorrt",
    "cuda": "tensorrt",
    "matplotlib": "bench",
    "xgboost": "tree",
    "pyarrow": "parquet",
    "python_calamine": "excel",
}
"""Those that a command needs only for some engines, files or options."""


def advice(module: str, arguments: Sequence[str]) -> str | None:
    """None where no extra would help."""
    command, options = arguments[0], {each.partition("=")[0] for each in arguments}
    ranks_here = command in ("rerank", "evaluate") and "--url" not in options
    of_source = "runtime" if "--repository" in options else "export"
    needed = _OF_COMMAND.get(command), ranks_here and of_source, _OF_MODULE.get(module)
    if not (extras := ",".join(dict.fromkeys(each for each in needed if each))):
        return None

    return f"{module} is missing. In h2ce's folder, run: pip install '.[{extras}]'"
