"""The little of CUDA that TensorRT needs, without torch."""

from typing import Any, NamedTuple

from cuda.bindings import runtime
from numpy.typing import NDArray

from h2ce.api.errors import ModelError
from h2ce.api.target import Device


class Gpu(NamedTuple):
    name: str
    capability: str


def select_gpu(device: Device) -> Gpu:
    """Make it the calling thread's device."""
    status, count = runtime.cudaGetDeviceCount()
    if status == runtime.cudaError_t.cudaErrorInsufficientDriver:
        raise ModelError("TensorRT needs a GPU, and there is no NVIDIA driver, or it is too old")
    if status or device.kind != "cuda" or device.number >= count:
        raise ModelError(f"TensorRT needs a GPU, and {device} is not one of the {count or 0} here")
    _call("cudaSetDevice", device.number)
    found = _call("cudaGetDeviceProperties", device.number)
    return Gpu(found.name.decode(), f"{found.major}.{found.minor}")


class Stream:
    """A queue of work on the current device, with the memory that it allocated."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pointers: list[int] = []
        self.handle = int(_call("cudaStreamCreate"))

    def allocate(self, size: int) -> int:
        self._pointers.append(int(_call("cudaMalloc", size)))
        return self._pointers[-1]

    def upload(self, array: NDArray[Any], pointer: int) -> None:
        _call("cudaSetDevice", self._device.number)  # Each thread has its own current device.
        self._copy(pointer, array.ctypes.data, array.nbytes)

    def download(self, pointer: int, array: NDArray[Any]) -> None:
        """Returns once all the work before it is done."""
        self._copy(array.ctypes.data, pointer, array.nbytes)
        _call("cudaStreamSynchronize", self.handle)

    def close(self) -> None:
        for pointer in self._pointers:
            runtime.cudaFree(pointer)
        runtime.cudaStreamDestroy(self.handle)

    def _copy(self, destination: int, source: int, size: int) -> None:
        inferred = runtime.cudaMemcpyKind.cudaMemcpyDefault
        _call("cudaMemcpyAsync", destination, source, size, inferred, self.handle)


def _call(function: str, *arguments: object) -> Any:
    status, *results = getattr(runtime, function)(*arguments)
    if status:
        raise ModelError(f"{function} failed with {status.name}")
    return results[0] if results else None
