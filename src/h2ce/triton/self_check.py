"""Check the engines as they are served, on the rows that they were published on."""

from functools import partial
from typing import Any

import tritonclient.grpc as triton

from h2ce.arrays import Floats, as_tensors
from h2ce.client import triton_inputs, typed_errors
from h2ce.parity import Reference
from h2ce.repository import Repository, reference_file
from h2ce.stages.layout import Stage
from h2ce.stages.pack import LOGITS, Rows

_SECONDS_TO_ANSWER = 600


def check_served_stages(repository: Repository, url: str) -> None:
    """An export cannot see this machine's processor, or Triton's native backends."""
    manifest = repository.manifest
    with triton.InferenceServerClient(url) as client, typed_errors(url):
        for stage in manifest.layout.stages:
            reference = Reference.load(repository.folder / reference_file(stage))
            usual = -(-manifest.layout.row_shape(stage).usual_rows // len(reference.rows.segments))
            # A plan is replayed from another CUDA graph at each size, and from none above them.
            for copies in (1, usual, 3 * usual) if manifest.platform else (1,):
                reference.repeated(copies).check(
                    partial(_infer, client, stage),
                    manifest.target.precision,
                    f"the served {stage} stage",
                )


def _infer(client: Any, stage: Stage, rows: Rows) -> Floats:
    answer = client.infer(stage, triton_inputs(as_tensors(rows)), client_timeout=_SECONDS_TO_ANSWER)
    logits: Floats = answer.as_numpy(LOGITS)
    return logits
