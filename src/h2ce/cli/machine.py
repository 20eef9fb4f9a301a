"""What this machine can do. Each check loads the real library, since installed is not working."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from itertools import starmap
from typing import NamedTuple

from h2ce.api.errors import H2ceError, ModelError
from h2ce.api.target import Device


class Finding(NamedTuple):
    name: str
    is_usable: bool
    detail: str
    """What was found; or what is missing, and the command that adds it."""


def findings() -> Iterator[Finding]:
    gpus = _finding("GPU", _gpus, extra=None)
    yield gpus
    for name, check, extra in _GPU_CHECKS:
        without = Finding(name, False, f"it needs a GPU, and then: pip install '.[{extra}]'")
        yield _finding(name, check, extra) if gpus.is_usable else without
    yield from starmap(_finding, _CHECKS)


def _finding(name: str, check: Callable[[], str], extra: str | None) -> Finding:
    try:
        return Finding(name, True, check())
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError)
        cause = f"{error.name} is missing" if absent else str(error).partition("\n")[0]
        return Finding(name, False, f"{cause}; in h2ce's folder, run: pip install '.[{extra}]'")
    except (H2ceError, OSError, subprocess.SubprocessError) as error:
        return Finding(name, False, str(error))


def _gpus() -> str:
    if shutil.which("nvidia-smi") is None:
        raise ModelError("no nvidia-smi was found; if there is a card, install NVIDIA's driver")
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, timeout=20, check=False)
    if listed.returncode or not listed.stdout.strip():
        raise ModelError(f"nvidia-smi failed: {(listed.stdout + listed.stderr).strip()[:200]}")
    return "; ".join(listed.stdout.strip().splitlines())


def _openvino() -> str:
    from h2ce.engines.openvino import has_native_bf16

    return f"{version('openvino')}: fp32, {'bf16, ' if has_native_bf16() else ''}int8"


def _onnxruntime() -> str:
    from h2ce.engines.onnxruntime import onnxruntime

    return f"{onnxruntime.__version__}: fp32"


def _onnxruntime_cuda() -> str:
    from h2ce.engines.onnxruntime import onnxruntime

    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise ModelError("this is the CPU build; in a new environment: pip install '.[cuda]'")
    return f"{onnxruntime.__version__}; whether its CUDA libraries load shows only with a model"


def _torch_cuda() -> str:
    import torch

    from h2ce.engines.torch import check_gpu

    if not torch.cuda.is_available():
        raise ModelError(f"torch {torch.__version__} sees no GPU; install a CUDA build of torch")
    check_gpu(torch.device("cuda"), "fp16")
    return f"{torch.__version__}, CUDA {torch.version.cuda}"


def _tensorrt() -> str:
    from h2ce.engines.tensorrt import Platform

    return str(Platform.of(Device("cuda")))


def _triton() -> str:
    from h2ce.serve.runtime import embedded_triton
    from h2ce.serve.scratch import check_shared_memory

    if (full := os.environ.get("H2CE_TRITON")) and shutil.which(full) is None:
        raise ModelError(f"H2CE_TRITON names {full}, which cannot be run")
    found = full or f"embedded, from nvidia-pytriton {embedded_triton().version}"
    check_shared_memory()
    return found


def _workbooks() -> str:
    return f"{import_module('python_calamine').__name__} {version('python-calamine')}"


def _loading(*modules: str) -> Callable[[], str]:
    return lambda: ", ".join(f"{name} {import_module(name).__version__}" for name in modules)


_GPU_CHECKS = [
    ("TensorRT on a GPU", _tensorrt, "tensorrt"),
    ("ONNX Runtime on a GPU", _onnxruntime_cuda, "cuda"),
    ("torch on a GPU", _torch_cuda, "export"),
]
_CHECKS: list[tuple[str, Callable[[], str], str]] = [
    ("OpenVINO", _openvino, "runtime"),
    ("ONNX Runtime", _onnxruntime, "runtime"),
    ("torch, export", _loading("torch", "onnx", "safetensors"), "export"),
    ("Triton", _triton, "serve"),
    ("HTTP rerank API", _loading("fastapi", "uvicorn"), "rest"),
    ("evaluate", _loading("ir_measures", "scipy"), "evaluate"),
    ("Parquet", _loading("pyarrow"), "parquet"),
    ("Workbooks", _workbooks, "excel"),
    ("train", _loading("peft"), "train"),
]
