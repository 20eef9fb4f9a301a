"""What the server's processes tell each other. None of it is stored, or meant for callers."""

from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from h2ce.api.request import EncodedRequest
from h2ce.pipeline.arrays import Ints, Tensors
from h2ce.pipeline.flow import LAST_STEP, Job

ENSEMBLE = "ensemble"
JOB, RESULT = "JOB", f"{LAST_STEP}.JOB"
"""The ensemble's input, and its output: the same job, further on."""
INVALID = "invalid: "
"""Begins a step's error if the request is at fault. A call from a model loses the error's code."""

DEVICE, SUPERVISOR = "H2CE_DEVICE", "H2CE_SUPERVISOR"
"""Variables that `h2ce serve` sets. The last names its socket, where it asks for the status."""
REPORT, DRAIN = b"report", b"drain"
STEP_LOST = "the process of one of its steps died or froze, perhaps for lack of memory"


class Status(msgspec.Struct):
    is_checked: bool
    is_draining: bool
    fault: str | None
    requests: int


class Envelope(NamedTuple):
    """A job between two steps. It is one tensor, since Triton's time goes by their number."""

    job: Job
    text: EncodedRequest | None = None
    """The job's next candidates, on their way to be tokenized."""
    slots: Ints | None = None
    """Where the engine that comes next will put the logits of the job's batch."""

    @classmethod
    def decode(cls, tensor: NDArray[np.uint8]) -> Self:
        return msgspec.msgpack.decode(tensor.data, type=cls, dec_hook=_decode_array)

    def to_tensors(self) -> Tensors:
        return {JOB: np.frombuffer(msgspec.msgpack.encode(self, enc_hook=_encode_array), np.uint8)}


def _encode_array(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _decode_array(_: type, encoded: Any) -> object:
    dtype, shape, data = encoded
    return np.frombuffer(data, dtype).reshape(shape)
