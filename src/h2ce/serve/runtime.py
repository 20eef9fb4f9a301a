"""Make a Triton run this Python environment: a full one, or the one in `nvidia-pytriton`."""

import os
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2ce.api.errors import ServerError

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Runtime(NamedTuple):
    command: list[str]
    environment: dict[str, str]


def prepare_runtime(scratch: Path, full_triton: Path | None) -> Runtime:
    """Lay out links in `scratch`, and return the command that runs Triton from there."""
    # A step embeds libpython, which finds its packages from the first `python3` on PATH.
    environment = os.environ | _first_on("PATH", Path(sys.executable).parent)
    if full_triton is not None:
        return Runtime([str(full_triton.absolute())], environment)

    # The backend needs its stub beside it, and site-packages is not ours to change.
    triton = _triton_folder()
    backend = scratch / "backends" / "python"
    backend.mkdir(parents=True)
    stub = triton / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    for source in [stub, *(triton / "backends" / "python").glob("*.*")]:
        (backend / source.name).symlink_to(source)
    return Runtime(
        [str(triton / "bin" / "tritonserver"), f"--backend-directory={backend.parent}"],
        environment | _first_on("LD_LIBRARY_PATH", _libpython_folder()),
    )


def check_embedded() -> None:
    _triton_folder()
    _libpython_folder()


def _first_on(variable: str, folder: Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def _triton_folder() -> Path:
    wheel = find_spec("pytriton")
    if wheel is None or wheel.origin is None:
        raise ServerError(
            "serving needs the nvidia-pytriton wheel, which `pip install '.[serve]'` adds on Linux "
            "(glibc 2.35 or later) with Python 3.11 or 3.12. Elsewhere, h2ce.Reranker and "
            "`h2ce rerank --repository DIR` give the same results in process"
        )
    if int(np.__version__.split(".")[0]) >= 2:
        raise ServerError(
            f"the Triton in nvidia-pytriton corrupts tensors under NumPy {np.__version__}; "
            "install 'numpy<2'"
        )
    return Path(wheel.origin).with_name("tritonserver")


def _libpython_folder() -> Path:
    library = f"libpython{_PYTHON}.so.1.0"
    for folder in (Path(sysconfig.get_config_var("LIBDIR")), Path(sys.base_prefix, "lib")):
        if (folder / library).exists():
            return folder
    raise ServerError(
        f"Triton needs {library}, which this Python lacks. On Debian or Ubuntu, install "
        f"libpython{_PYTHON}; or use a Python built with --enable-shared"
    )
