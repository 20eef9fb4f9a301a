"""Run NVIDIA's perf_analyzer against a server, on real requests."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from h2ce.api.contract import FRONT
from h2ce.api.errors import H2ceError
from h2ce.api.key import grpc_headers
from h2ce.pipeline.request import EncodedRequest


def input_data(requests: Sequence[EncodedRequest]) -> str:
    """Its own random input would be no JSON, and every request would be refused."""
    data = [
        {name: {"content": array.tolist(), "shape": array.shape} for name, array in tensors.items()}
        for tensors in (request.to_tensors() for request in requests)
    ]
    return json.dumps({"data": data}, default=bytes.decode)


def run_perf_analyzer(
    program: str, url: str, requests: Sequence[EncodedRequest], options: Sequence[str]
) -> int:
    if shutil.which(program) is None:
        raise H2ceError(f"cannot find {program}; docs/bench.md says how to get it")
    with tempfile.TemporaryDirectory(prefix="h2ce-") as folder:
        (path := Path(folder, "input.json")).write_text(input_data(requests))
        command = [program, "-m", FRONT, "-i", "grpc", "-u", url, f"--input-data={path}"]
        for header in grpc_headers().items():
            command += "-H", ":".join(header)
        # Its default window is 5 seconds, too short to hold the whole workload on a CPU.
        window = f"--measurement-request-count={max(20, len(requests))}"
        return subprocess.call(
            [*command, "--measurement-mode=count_windows", window, "--percentile=50", *options]
        )
