"""Ways to run the product as its users do, and to compare what comes back."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import torch
import tritonclient.grpc as triton
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from h2ce import Client
from h2ce.distill.settings import Settings
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server
from h2ce.serve.watchdog import TICK_SECONDS

PROJECT = Path(__file__).parents[1]
SAMPLE_REQUEST = PROJECT / "client" / "request.json"
PROGRAM = (sys.executable, "-m", "h2ce")
SAME = 1e-4
"""Two FP32 runs of one model agree this closely, however they are batched."""
FP16 = 0.05
"""An FP16 logit is this close to FP32's."""
QUICK_DISTILLING = Settings(max_loss=4, epochs=3, layers=1, learning_rate=3e-3)

with_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def data_file(name):
    """A file of real data, which the project does not ship. docs/development.md has the layout."""
    folder = os.environ.get("H2CE_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"needs {name} in the folder that H2CE_DATA names")
    return Path(folder, name)


def h2ce(*arguments, **options):
    command = [*PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def install(folder, requirement, python=sys.executable):
    """Into a new environment, whose `bin` is returned. Every cap must come from our metadata."""
    uv = sys.executable, "-m", "uv", "--quiet"
    subprocess.run([*uv, "venv", "--allow-existing", "--python", python, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, requirement], check=True)
    return folder / "bin"


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def with_config(checkpoint, **changes):
    path = checkpoint / "checkpoint.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return checkpoint


@contextmanager
def served(repository, **options):
    address = Address.on_free_ports()
    with running_server(repository, address, **options), Client(address.grpc_url) as client:
        yield client


def port_options(address):
    return [f"--{service}-port={port}" for service, (_, port) in address.listeners.items()]


@contextmanager
def serve_command(repository, options=(), program=PROGRAM, address=None):
    """Yield the process of a ready `h2ce serve`, and its gRPC address."""
    address = address or Address.on_free_ports()
    command = [*program, "serve", repository, *port_options(address), *options]
    with subprocess.Popen(command, cwd=repository, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = []
            while not (line := process.stderr.readline()).startswith("Ready"):
                assert line, "".join(log)
                log.append(line)
            yield process, address.grpc_url
        finally:
            process.terminate()
            process.wait()


@contextmanager
def rest_command(url, *options, log=None, **environment):
    """Yield the base URL of a ready `h2ce rest`. It must log nothing, unless `log` is a list."""
    port = Address.on_free_ports().http_port
    command = [*PROGRAM, "rest", f"--url={url}", f"--port={port}", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            assert process.stderr.readline().startswith(b"Ready")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
        *lines, last = process.stderr.read().decode().splitlines()
        assert last == "Stopped."
        assert log is not None or not lines
        for line in lines:
            log.append(line)


def at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def wait_until(condition, seconds=60):
    """The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def traces_of(serve):
    """Its processes, and their files in shared memory."""
    children = psutil.Process(serve.pid).children(recursive=True)
    paths = [each.path for child in children for each in child.memory_maps() + child.open_files()]
    return children, {Path(path) for path in paths if path.startswith("/dev/shm/")}


def assert_all_gone(children, shared):
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert shared
    assert not any(path.exists() for path in shared)


def status_of(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).status_code


def metrics_of(address):
    with urllib.request.urlopen(f"http://127.0.0.1:{address.metrics_port}/metrics") as page:
        lines = (line.rpartition(" ") for line in page.read().decode().splitlines())
        return Counter({name: float(value) for name, _, value in lines if name[0] != "#"})


def published_metrics(address):
    """The front publishes its changes at each tick."""
    time.sleep(1.5 * TICK_SECONDS)
    return metrics_of(address)


def bare_inputs(query, candidates):
    return [
        triton.InferInput(name, [len(texts)], "BYTES").set_data_from_numpy(np.array(texts, object))
        for name, texts in (("QUERY", [query]), ("CANDIDATES", candidates))
    ]


def bare_infer(bare, query, candidates, **options):
    return bare.infer("rerank", bare_inputs(query, candidates), **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_config(path):
    return text_format.Parse(path.read_text(), ModelConfig())


def logits_of(ranking):
    """Stage 1's logits in the request's order."""
    return [result.pointwise for result in sorted(ranking, key=lambda result: result.index)]


def assert_same_ranking(actual, expected):
    """Only candidates whose logits tie within the tolerance may change places."""
    assert logits_of(actual) == pytest.approx(logits_of(expected), abs=SAME)
    for field in ("pointwise", "score", "copeland", "truncated", "stage"):
        values = [[getattr(result, field) for result in each] for each in (actual, expected)]
        assert values[0] == pytest.approx(values[1], abs=SAME), field
    np.testing.assert_allclose(actual.preferences, expected.preferences, atol=SAME)
