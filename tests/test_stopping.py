"""The usual ways of stopping a server, and logs that cannot be written or are not read."""

import configparser
import fcntl
import os
import re
import shlex
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from h2ce import Client, UnavailableError
from h2ce.serve.address import Address
from tests.places import invented_places
from tests.sabotage import Sabotage
from tests.support import (
    PROGRAM,
    PROJECT,
    assert_all_gone,
    assert_same_ranking,
    metrics_of,
    port_options,
    serve_command,
    status_of,
    traces_of,
    wait_until,
)

PLACES = invented_places(200)
UNIT = configparser.ConfigParser()
UNIT.read(PROJECT / "export/h2ce.service")


@contextmanager
def busy_server(repository, folder, is_on_a_terminal=False):
    """It has the systemd unit's options, and holds one request from gRPC and one from HTTP."""
    address, port = Address.on_free_ports(), Address.on_free_ports().http_port
    options = shlex.split(UNIT["Service"]["ExecStart"].replace("8080", str(port)))[3:]
    engines, api = Sabotage(folder), f"http://127.0.0.1:{port}"
    command = ["setsid", *["--ctty"] * is_on_a_terminal, *engines.program, "serve", repository]
    ours, theirs = os.openpty() if is_on_a_terminal else os.pipe()
    with (
        os.fdopen(ours) as log,
        subprocess.Popen(
            [*command, *port_options(address), *options], stdin=theirs, stderr=theirs
        ) as serve,
        Client(address.grpc_url, retries=0) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        os.close(theirs)
        try:
            assert any(line.startswith("Ready") for line in log)
            engines.hold()
            body = {"query": "bar", "candidates": PLACES}
            grpc = pool.submit(client.rerank, "bar", PLACES)
            http = pool.submit(httpx.post, f"{api}/rerank", json=body, timeout=60)
            wait_until(lambda: metrics_of(address)["h2ce_queue_depth"] == 2)
            yield SimpleNamespace(**locals())
        finally:
            serve.kill()


def close_the_terminal(server):
    server.log.close()  # The kernel sends SIGHUP, and a shell then sends its own.
    wait_until(lambda: status_of(f"{server.api}/health") == 503)
    time.sleep(0.3)
    server.serve.send_signal(signal.SIGHUP)


def interrupt_a_pipeline(server):
    server.log.close()  # Ctrl-C ends `tee` too.
    server.serve.send_signal(signal.SIGINT)
    server.serve.send_signal(signal.SIGTERM)  # A wrapper passes on its own.


def signal_every_process(server, number=signal.SIGTERM):
    for process in [*psutil.Process(server.serve.pid).children(recursive=True), server.serve]:
        process.send_signal(number)


def terminate_all_with_no_reader(server):
    server.log.close()
    signal_every_process(server)


@pytest.mark.parametrize(
    "stop", [close_the_terminal, interrupt_a_pipeline, terminate_all_with_no_reader]
)
def test_the_requests_in_flight_finish(tiny_repository, tiny_reranker, tmp_path, stop):
    with busy_server(tiny_repository, tmp_path, stop is close_the_terminal) as server:
        traces = traces_of(server.serve)
        stop(server)
        wait_until(lambda: status_of(f"{server.api}/health") == 503)
        time.sleep(0.3)
        server.engines.set(turns=None)
        assert_same_ranking(server.grpc.result(), tiny_reranker.rerank("bar", PLACES))
        answer = server.http.result()
        assert (answer.status_code, answer.headers["connection"]) == (200, "close")
        assert server.serve.wait(60) == 0
    assert_all_gone(*traces)


def test_the_status_is_1_if_triton_was_interrupted_too(tiny_repository, tmp_path):
    with busy_server(tiny_repository, tmp_path) as server:
        signal_every_process(server, signal.SIGINT)
        time.sleep(0.3)
        server.engines.set(turns=None)
        assert isinstance(server.grpc.exception(), UnavailableError)
        assert server.serve.wait(60) == 1
        assert server.log.read().splitlines()[-1].startswith("h2ce: Triton")


def test_a_server_starts_at_once_after_one_was_killed_and_sweeps_up(tiny_repository, tiny_client):
    address = Address.on_free_ports()
    with serve_command(tiny_repository, address=address) as (killed, url), Client(url) as client:
        client.rerank("bar", ["Sol"])
        children, shared = traces_of(killed)
        [folder] = {re.match(r".*h2ce_[0-9a-f]+", str(region))[0] for region in shared}
        folder = Path(folder)
        assert folder.is_dir()
        killed.kill()
        with serve_command(tiny_repository, address=address):
            assert client.rerank("bar", ["Sol"])
            assert_all_gone(children, {*shared, folder})
    assert tiny_client.rerank("bar", invented_places(1000))  # A live server's files were spared.


def test_a_log_that_no_one_reads_holds_nothing_up():
    port = Address.on_free_ports().http_port
    command = [*PROGRAM, "rest", f"--url={Address.on_free_ports().grpc_url}", f"--port={port}"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE) as rest,
        httpx.Client(base_url=f"http://127.0.0.1:{port}") as api,
    ):
        try:
            fcntl.fcntl(rest.stderr, fcntl.F_SETPIPE_SZ, 4096)
            assert rest.stderr.readline().startswith(b"Ready")
            answers = [api.post("/rerank", json={"query": "", "texts": []}) for _ in range(100)]
            assert {each.status_code for each in answers} == {503}
            assert api.get("/health/live").status_code == 200
            rest.terminate()
            assert rest.wait(30) == 0
        finally:
            rest.kill()


def test_the_log_says_how_many_lines_it_dropped():
    script = """
import os, sys
from h2ce.serve.process import prepare_to_serve
prepare_to_serve()
for number in range(50_000):
    os.write(2, b"line %d\\n" % number)  # As a library in C does.
print("written", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([PROGRAM[0], "-c", script], text=True, **pipes) as process:
        assert process.stdout.readline() == "written\n"
        lines = process.communicate()[1].splitlines()
    dropped = [int(each.split()[-2]) for each in lines if "dropped" in each]
    assert dropped
    assert len(lines) - len(dropped) + sum(dropped) == 50_000


def test_the_unit_waits_for_the_whole_drain():
    service = UNIT["Service"]
    drain = int(service["ExecStart"].partition("--drain-seconds=")[2].split()[0])
    assert int(service["TimeoutStopSec"]) >= drain + 20
