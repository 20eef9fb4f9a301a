"""The little of CUDA that TensorRT needs, without torch."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import runtime
from numpy.typing import NDArray

from h2ce.api.errors import ModelError
from h2ce.api.target import Device


class Gpu(NamedTuple):
    name: str
    capability: str


def describe_gpu(device: Device) -> Gpu:
    """It makes no context, which would hold some 500 MB of the GPU until the process ends."""
    status, count = runtime.cudaGetDeviceCount()
    if status == runtime.cudaError_t.cudaErrorInsufficientDriver:
        raise ModelError("TensorRT needs a GPU, and there is no NVIDIA driver, or it is too old")
    if status or device.kind != "cuda" or device.number >= count:
        raise ModelError(f"TensorRT needs a GPU, and {device} is not one of the {count or 0} here")
    found = _call("cudaGetDeviceProperties", device.number)
    return Gpu(found.name.decode(), f"{found.major}.{found.minor}")


def select_gpu(device: Device) -> None:
    """For the calling thread: each has its own current device."""
    _call("cudaSetDevice", device.number)


class Buffer(NamedTuple):
    """An array in pinned memory, and as much room on the GPU."""

    host: NDArray[Any]
    on_gpu: int


class Stream:
    """A queue of work on the current device, with the memory that it allocated."""

    def __init__(self) -> None:
        self._buffers: list[Buffer] = []
        self.handle = int(_call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking))

    def buffer_like(self, array: NDArray[Any]) -> Buffer:
        pinned = (ctypes.c_byte * array.nbytes).from_address(_call("cudaMallocHost", array.nbytes))
        host = np.frombuffer(memoryview(pinned), array.dtype).reshape(array.shape)
        self._buffers.append(Buffer(host, int(_call("cudaMalloc", array.nbytes))))
        return self._buffers[-1]

    def upload(self, buffer: Buffer, rows: int) -> None:
        self._copy(buffer.on_gpu, buffer.host.ctypes.data, rows * buffer.host.strides[0])

    def download(self, buffer: Buffer, rows: int) -> None:
        self._copy(buffer.host.ctypes.data, buffer.on_gpu, rows * buffer.host.strides[0])

    def wait(self) -> None:
        _call("cudaStreamSynchronize", self.handle)

    def close(self) -> None:
        for buffer in self._buffers:
            runtime.cudaFree(buffer.on_gpu)
            runtime.cudaFreeHost(buffer.host.ctypes.data)
        runtime.cudaStreamDestroy(self.handle)

    def _copy(self, destination: int, source: int, size: int) -> None:
        inferred = runtime.cudaMemcpyKind.cudaMemcpyDefault
        _call("cudaMemcpyAsync", destination, source, size, inferred, self.handle)


def _call(function: str, *arguments: object) -> Any:
    status, *results = getattr(runtime, function)(*arguments)
    if status:
        raise ModelError(f"{function} failed with {status.name}")
    return results[0] if results else None
