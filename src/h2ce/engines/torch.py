"""The torch model as an engine."""

import os
import shutil
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from h2ce.api.errors import ModelError
from h2ce.api.target import Device, Precision
from h2ce.engines.base import CHUNK_TOKENS, Engine, GridEngine
from h2ce.models.scorer import Scorer
from h2ce.pipeline.arrays import Floats
from h2ce.pipeline.grid import GridBatch
from h2ce.pipeline.pack import RowShape

_GENERATIONS = {"fp16": ((8, 0), "Ampere"), "fp8": ((8, 9), "Ada")}
_TOKEN_STEP = 32
_TF32_SETTING = threading.Lock()  # There is one for the whole process.


def torch_engine(scorer: Scorer, shape: RowShape, precision: Precision, device: Device) -> Engine:
    on_device = torch_device(device)
    if device.kind == "cpu" or precision == "fp32":
        return frozen_engine(scorer, on_device)
    check_gpu(on_device, precision)
    from h2ce.engines.fused.engine import FusedEngine

    with _without_tf32():  # A graph keeps the kernels that it was captured with.
        return FusedEngine(scorer.in_precision("fp16"), shape, on_device)


def check_gpu(device: torch.device, precision: Precision) -> None:
    """That the fused kernels can run on it, and be compiled here."""
    least, generation = _GENERATIONS[precision]
    if torch.cuda.get_device_capability(device) < least:
        instead = "--precision fp16" if precision == "fp8" else "the tensorrt or onnxruntime engine"
        raise ModelError(
            f"the torch engine's {precision} needs an {generation} GPU or later, and {device} is a "
            f"{torch.cuda.get_device_name(device)}; use {instead}"
        )
    has_compiler = "CC" in os.environ or shutil.which("gcc") or shutil.which("clang")
    headers = Path(sysconfig.get_path("include"), "Python.h")
    if not (find_spec("triton") and has_compiler and headers.exists()):
        raise ModelError(
            "the torch engine compiles its kernels when it starts, which takes a C compiler, "
            "Python's headers and the `triton` package that comes with torch on Linux. On Debian "
            "or Ubuntu: apt install gcc python3-dev"
        )


def frozen_engine(scorer: Scorer, device: torch.device, mixed_precision: bool = False) -> Engine:
    """For weights that learn no more, and so may be laid out for speed."""
    scorer = scorer.in_precision("fp32").to(device)
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx2"):
        return _OneDnnEngine(scorer, mixed_precision)
    return TorchEngine(scorer, mixed_precision)


class TorchEngine(GridEngine):
    """Runs the model just as training does."""

    def __init__(self, scorer: Scorer, mixed_precision: bool = False) -> None:
        self._scorer, self._mixed_precision = scorer, mixed_precision
        self._is_on_gpu = scorer.head.logit.weight.is_cuda
        self.chunk_tokens = CHUNK_TOKENS["cuda" if self._is_on_gpu else "cpu"]

    @torch.inference_mode()
    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        with _without_tf32() if self._is_on_gpu else nullcontext():
            logits = [self._scorer.score(each, self._mixed_precision) for each in batches]
        return [each.cpu().numpy() for each in logits]


@contextmanager
def _without_tf32() -> Iterator[None]:
    """The caller's program may allow it, as NVIDIA's images do, and gets its setting back."""
    with _TF32_SETTING:
        products = torch.backends.cuda.matmul
        before, products.fp32_precision = products.fp32_precision, "ieee"
        try:
            yield
        finally:
            products.fp32_precision = before


class _OneDnnEngine(TorchEngine):
    """With OpenVINO's matrix kernels. torch's usual ones are half as fast on AMD processors."""

    def __init__(self, scorer: Scorer, mixed_precision: bool) -> None:
        dtype = torch.bfloat16 if mixed_precision else torch.float32
        for name, module in list(scorer.encoder.named_modules()):
            if isinstance(module, nn.Linear):
                scorer.encoder.set_submodule(name, _OneDnnLinear(module, dtype))
        super().__init__(scorer, mixed_precision)

    def score_chunks(self, batches: Iterable[GridBatch]) -> list[Floats]:
        return super().score_chunks(batch.rounded_up(_TOKEN_STEP) for batch in batches)


class _OneDnnLinear(nn.Module):
    """Through the operators that torch.compile uses, without its minute of compiling."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        weight, self._bias = linear.weight.detach().to(dtype), linear.bias.detach().to(dtype)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, CHUNK_TOKENS["cpu"])

    def forward(self, hidden: Tensor) -> Tensor:
        operands = hidden.to(self._bias.dtype), self._weight, self._bias
        product: Tensor = torch.ops.mkldnn._linear_pointwise(*operands, "none", [], "")
        return product


def torch_device(device: Device) -> torch.device:
    """A GPU that is not there is an error, never a reason to use the CPU."""
    if device.kind == "cuda" and device.number >= (count := torch.cuda.device_count()):
        raise ModelError(f"{device} was asked for, but torch {torch.__version__} sees {count} GPUs")
    return torch.device(str(device))
