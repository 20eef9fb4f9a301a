"""Check the engines as they are served, on the rows that they were published on."""

import http.client
import json
from contextlib import closing
from functools import partial

import numpy as np
from tritonclient.utils import np_to_triton_dtype

from h2ce.api.errors import ServerError
from h2ce.engines.parity import Reference
from h2ce.export.repository import Repository, reference_file
from h2ce.pipeline.arrays import Floats, as_tensors
from h2ce.pipeline.layout import Stage
from h2ce.pipeline.pack import Rows

_SECONDS_TO_ANSWER = 600


def check_served_stages(repository: Repository, host: str, http_port: int) -> None:
    """An export cannot see this machine's processor, or Triton's native backends.

    It goes over HTTP, since gRPC may be behind a certificate for some other name.
    """
    manifest = repository.manifest
    with closing(http.client.HTTPConnection(host, http_port, _SECONDS_TO_ANSWER)) as server:
        for stage in manifest.layout.stages:
            reference = Reference.load(repository.folder / reference_file(stage))
            usual = -(-manifest.layout.row_shape(stage).usual_rows // len(reference.rows.segments))
            # A plan is replayed from another CUDA graph at each size, and from none above them.
            for copies in (1, usual, 3 * usual) if manifest.platform else (1,):
                reference.repeated(copies).check(
                    partial(_infer, server, stage),
                    manifest.target.precision,
                    f"the served {stage} stage",
                )


def _infer(server: http.client.HTTPConnection, stage: Stage, rows: Rows) -> Floats:
    inputs = [
        {"name": name, "shape": array.shape, "datatype": np_to_triton_dtype(array.dtype)}
        | {"data": array.ravel().tolist()}
        for name, array in as_tensors(rows).items()
    ]
    server.request("POST", f"/v2/models/{stage}/infer", json.dumps({"inputs": inputs}))
    answer = json.load(server.getresponse())
    if "error" in answer:
        raise ServerError(f"the served {stage} stage failed its check: {answer['error']}")
    return np.array(answer["outputs"][0]["data"], np.float32)
