"""Stand-ins for the parts of TensorRT and CUDA that need a driver.

Plans are still built by the real TensorRT-RTX. Here a plan "runs" as the graph that it was built
from, in ONNX Runtime, and device memory is host memory. So they test our buffers, checks and
publishing, and say nothing about TensorRT's arithmetic.
"""

import ctypes
import re
import sys
from types import SimpleNamespace

import numpy as np
import tensorrt_rtx
from cuda.bindings import runtime

from h2ce.api.target import CPU
from h2ce.engines import tensorrt as engine_module
from h2ce.engines.onnxruntime import _open_session
from h2ce.export import plan as plan_module
from h2ce.export.plan import PlanBuilder
from h2ce.pipeline.pack import Rows

OK = runtime.cudaError_t.cudaSuccess


def build_without_a_gpu(monkeypatch, capability="SM80"):
    """TensorRT-RTX needs no GPU once it is told which one to build for."""
    new_config = PlanBuilder.new_config

    def for_that_gpu(self, builder):
        config = new_config(self, builder)
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(tensorrt_rtx.ComputeCapability, capability), 0)
        config.profiling_verbosity = tensorrt_rtx.ProfilingVerbosity.DETAILED  # Names the kernels.
        return config

    monkeypatch.setattr(PlanBuilder, "new_config", for_that_gpu)


def fused_attention_kernels(log):
    return set(re.findall(r"(?m)^Name: (_gemm_mha_v2\w*)", log))


class FakeGpu:
    def __init__(self, monkeypatch):
        self.name, self.logit_gain, self.logit_error = b"Pretend A100", 1, 0.0
        self.has_context, self.error, self.allocations = False, None, 0
        self._memory, self._graph_of_plan = {}, {}
        build_without_a_gpu(monkeypatch)
        build, make_profile = PlanBuilder.build, plan_module._profile

        def profile_and_remember(*arguments):
            profile = make_profile(*arguments)
            self._profile = {name.upper(): profile.get_shape(name.upper()) for name in Rows._fields}
            return profile

        def build_and_remember(builder, graph, plan, *rest):
            build(builder, graph, plan, *rest)
            self._graph_of_plan[plan.read_bytes()] = (
                _open_session(graph, CPU),
                self._profile,
            )

        monkeypatch.setattr(PlanBuilder, "build", build_and_remember)
        monkeypatch.setattr(plan_module, "_profile", profile_and_remember)
        monkeypatch.setitem(sys.modules, "tensorrt", tensorrt_rtx)
        monkeypatch.setattr(engine_module, "_runtime", lambda: self)
        for name, function in {
            "cudaGetDeviceCount": lambda: (OK, 1),
            "cudaSetDevice": self._make_context,
            "cudaGetDeviceProperties": lambda number: (OK, self),
            "cudaStreamCreateWithFlags": lambda flags: (OK, 0),
            "cudaStreamSynchronize": lambda stream: (OK,),
            "cudaMalloc": self._allocate,
            "cudaMallocHost": self._allocate,
            "cudaFreeHost": lambda pointer: (OK,),
            "cudaMemcpyAsync": self._copy,
        }.items():
            monkeypatch.setattr(runtime, name, function)

    major, minor = 8, 0

    def deserialize_cuda_engine(self, plan):
        context = _Context(self, *self._graph_of_plan[plan])
        return SimpleNamespace(create_execution_context=lambda: context)

    def view(self, pointer, dtype, shape):
        return np.ndarray(shape, dtype, self._memory[pointer])

    def _make_context(self, number):
        self.has_context = True
        return (OK,)

    def _allocate(self, size):
        self.allocations += 1
        block = np.zeros(size, np.uint8)
        self._memory[block.ctypes.data] = block
        return OK, block.ctypes.data

    def _copy(self, destination, source, size, kind, stream):
        """Both ends must be the GPU's own or pinned."""
        assert size <= min(len(self._memory[destination]), len(self._memory[source]))
        ctypes.memmove(destination, source, size)
        return (OK,)


class _Context:
    def __init__(self, gpu, session, profile):
        self._profile = profile
        self._gpu, self._session, self._pointers, self._shapes = gpu, session, {}, {}

    def set_tensor_address(self, name, pointer):
        self._pointers[name] = pointer
        return True

    def set_input_shape(self, name, shape):
        """As in TensorRT, a shape outside the plan's profile is refused, and the last one stays."""
        least, _, most = map(tuple, self._profile[name])
        if fits := all(a <= size <= b for a, size, b in zip(least, shape, most, strict=True)):
            self._shapes[name] = shape
        return fits

    def execute_async_v3(self, stream):
        if self._gpu.error:
            engine_module.tensorrt_log(tensorrt_rtx).log(
                tensorrt_rtx.ILogger.ERROR, self._gpu.error
            )
            return False
        inputs = {
            name: self._gpu.view(self._pointers[name], "f4" if name == "NUMBERS" else "i4", shape)
            for name, shape in self._shapes.items()
        }
        [logits] = self._session.run(None, inputs)
        output = self._gpu.view(self._pointers["LOGITS"], "f4", logits.shape)
        output[...] = logits * self._gpu.logit_gain + self._gpu.logit_error
        return True
