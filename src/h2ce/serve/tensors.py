"""The tensors between the steps of the ensemble. None is stored, or meant for callers."""

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from h2ce.api.contract import Tensors
from h2ce.pipeline.arrays import Floats, Ints, as_tensors, from_tensors
from h2ce.pipeline.flow import FIRST_STEP, LAST_STEP
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import LOGITS, Rows, pack, unpack
from h2ce.pipeline.sequences import Sequences

if TYPE_CHECKING:  # `h2ce bench` reads these messages, and has no tokenizer installed.
    from h2ce.repository import Manifest

ENSEMBLE = "ensemble"
TEXT, CANDIDATES, JOB, SEQUENCES, SLOTS = "TEXT", "CANDIDATES", "JOB", "SEQUENCES", "SLOTS"
"""The ensemble's tensors. Each of the first four is one record, since Triton's time goes by the
number of tensors: an `EncodedRequest`, its `Candidates`, its `Job`, and one stage's `Sequences`.
An engine that reads rows gets those instead, and the slots say where its logits lie."""
JOB_OUT, CANDIDATES_OUT = f"{LAST_STEP}.{JOB}", f"{FIRST_STEP}.{CANDIDATES}"
"""Its outputs. If the job is not finished, they are the inputs of its next pass."""

Record = NDArray[np.uint8]


def encode(record: object) -> Record:
    return np.frombuffer(_encoder.encode(record), np.uint8)


def decode[Kind](tensor: Record, kind: type[Kind]) -> Kind:
    record: Kind = _decoder(kind).decode(tensor.ravel().data)  # type: ignore[arg-type]
    return record


def engine_inputs(manifest: "Manifest", stage: Stage, sequences: Sequences | None) -> Tensors:
    """Triton takes a tensor's first axis for its batch, so flat sequences are a batch of one."""
    shape = manifest.layout.row_shape(stage)
    if sequences is None:
        none = np.empty(0, np.int32)
        numbers = np.empty((0, shape.sides, shape.channels, 2), np.float32)
        sequences = Sequences(none, none, none, numbers)
    if not manifest.target.reads_rows:
        return {SEQUENCES: encode(sequences)[None]}
    rows, slots = pack(sequences, shape, manifest.cuda_graph_rows)
    return {**as_tensors(rows), SLOTS: slots}


def sequences_in(inputs: Tensors) -> tuple[Sequences, Ints, Floats]:
    """With where their logits go, and the tensor that is to hold them."""
    if SEQUENCES not in inputs:
        rows = from_tensors(Rows, inputs)
        return *unpack(rows), np.zeros(rows.cls_offsets.shape, np.float32)
    count = len((sequences := decode(inputs[SEQUENCES], Sequences)).lengths)
    return sequences, np.arange(count), np.zeros((1, count), np.float32)


def logits_in(tensors: Tensors) -> Floats:
    logits: Floats = tensors[LOGITS].ravel()
    return logits[tensors[SLOTS]] if SLOTS in tensors else logits


def _encode_array(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _decode_array(_: type, encoded: Any) -> object:
    dtype, shape, data = encoded
    return np.frombuffer(data, dtype).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_decoder = cache(partial(msgspec.msgpack.Decoder, dec_hook=_decode_array))
