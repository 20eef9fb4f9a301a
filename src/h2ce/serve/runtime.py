"""Make a Triton run our steps: a full one, or the one in `nvidia-pytriton`.

Triton embeds its own Python, which is older than the one that h2ce may be run in. The steps then
get an environment of their own, in the folder `triton` inside this one.
"""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec

from h2ce.api.errors import ServerError

_STEPS_ENVIRONMENT = Path(sys.prefix, "triton")
_DESCRIBE = """
import importlib.metadata as metadata, json, sys, sysconfig
print(json.dumps({
    "version": sysconfig.get_python_version(),
    "library_folders": [sysconfig.get_config_var("LIBDIR"), sys.base_prefix + "/lib"],
    "packages": {
        name: (found.version, str(found.locate_file("")))
        for name in ("h2ce", "numpy", "nvidia-pytriton")
        for found in metadata.distributions(name=name)
    },
}))
"""


class Runtime(NamedTuple):
    command: list[str]
    environment: dict[str, str]


class Embedded(NamedTuple):
    version: str
    folder: Path
    stub: Path
    libpython: Path


class _Package(NamedTuple):
    version: str
    folder: str


class _Python(msgspec.Struct):
    version: str
    library_folders: list[str]
    packages: dict[str, _Package]


def prepare_runtime(scratch: Path, full_triton: Path | None) -> Runtime:
    """Lay out links in `scratch`, and return the command that runs Triton from there."""
    # A step embeds libpython, which finds its packages from the first `python3` on PATH.
    environment = os.environ | _first_on("PATH", _steps_python().parent)
    if full_triton is not None:
        return Runtime([str(full_triton.absolute())], environment)

    # The backend needs its stub beside it, and site-packages is not ours to change.
    triton = embedded_triton()
    backend = scratch / "backends" / "python"
    backend.mkdir(parents=True)
    for source in [triton.stub, *(triton.folder / "backends" / "python").glob("*.*")]:
        (backend / source.name).symlink_to(source)
    return Runtime(
        [str(triton.folder / "bin" / "tritonserver"), f"--backend-directory={backend.parent}"],
        environment | _first_on("LD_LIBRARY_PATH", triton.libpython.parent),
    )


def embedded_triton() -> Embedded:
    """Raise a `ServerError` that names the remedy, if it could not run the steps rightly."""
    python = msgspec.json.decode(
        subprocess.check_output([_steps_python(), "-c", _DESCRIBE]), type=_Python
    )
    wheel, own = python.packages.get("nvidia-pytriton"), python.packages.get("h2ce")
    is_stale = _STEPS_ENVIRONMENT.exists() and (own is None or own.version != version("h2ce"))
    if wheel is None or is_stale:
        raise ServerError(
            "serving needs Triton and this version of h2ce under Python 3.12, on Linux with glibc "
            f"2.35 or later. In h2ce's folder, run: python3.12 -m venv {_STEPS_ENVIRONMENT} && "
            f"{_STEPS_ENVIRONMENT}/bin/pip install '.[serve]'. With no server, h2ce.Reranker and "
            "`h2ce rerank --repository DIR` give the same results"
        )
    if not (numpy := python.packages["numpy"].version).startswith("1."):
        raise ServerError(
            f"the Triton in nvidia-pytriton corrupts tensors under NumPy {numpy}; "
            f"run: {_steps_python()} -m pip install 'numpy<2'"
        )
    folder = Path(wheel.folder, "pytriton", "tritonserver")
    stub = folder / "python_backend_stubs" / python.version / "triton_python_backend_stub"
    return Embedded(wheel.version, folder, stub, _libpython(python))


def _steps_python() -> Path:
    own = _STEPS_ENVIRONMENT / "bin" / "python"
    return own if own.exists() else Path(sys.executable)


def _first_on(variable: str, folder: Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def _libpython(python: _Python) -> Path:
    library = f"libpython{python.version}.so.1.0"
    for folder in python.library_folders:
        if (path := Path(folder, library)).exists():
            return path
    raise ServerError(
        f"Triton needs {library}, which {_steps_python()} lacks. On Debian or Ubuntu, install "
        f"libpython{python.version}; or use a Python built with --enable-shared"
    )
