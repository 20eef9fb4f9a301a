"""Servers that are not yet checked, that hang, fail or freeze, and hosts that pause."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from h2ce import Client, ServerError, UnavailableError
from h2ce.serve.address import Address
from tests.places import invented_places
from tests.sabotage import CALLS_IN_A_CHECK, Sabotage
from tests.support import (
    assert_same_ranking,
    metrics_of,
    port_options,
    serve_command,
    status_of,
    wait_until,
)

PLACES = invented_places(3)


def step_of(serve, name):
    children = psutil.Process(serve.pid).children(recursive=True)
    return next(each for each in children if f"/{name}/1/" in " ".join(each.cmdline()))


def test_nothing_is_ready_or_answered_until_it_is_checked(tiny_repository, tmp_path):
    """Each engine is checked as it loads, and then again through Triton."""
    engines, address = Sabotage(tmp_path).set(turns=0), Address.on_free_ports()
    port = Address.on_free_ports().http_port
    command = [
        *engines.program,
        "serve",
        tiny_repository,
        *port_options(address),
        f"--rest-port={port}",
    ]
    health = f"http://127.0.0.1:{port}/health"
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as serve,
        Client(address.grpc_url, timeout=None, retries=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            wait_until(lambda: len(engines.calls()) == 2)
            assert status_of(f"http://127.0.0.1:{address.http_port}/v2/health/ready") is None
            assert status_of(health) == 503
            engines.set(turns=2 * CALLS_IN_A_CHECK)
            wait_until(lambda: len(engines.calls()) == 2 * CALLS_IN_A_CHECK + 1)
            wait_until(lambda: status_of(f"http://127.0.0.1:{address.metrics_port}/metrics"))
            early = pool.submit(client.rerank, "bar", [])
            wait_until(lambda: metrics_of(address)["h2ce_queue_depth"] == 1)
            assert status_of(health) == 503
            assert not metrics_of(address)['nv_inference_count{model="tokenize",version="1"}'] > 1
            engines.set(turns=None)
            assert len(early.result()) == 0
            wait_until(lambda: status_of(health) == 200)
        finally:
            engines.set(turns=None)
            serve.terminate()


@pytest.mark.parametrize(
    ("fault", "cause"), [({"turns": 0}, "hangs"), ({"failures": 999}, "keeps failing")]
)
def test_a_step_that_hangs_or_keeps_failing_ends_the_server(
    tiny_repository, tmp_path, fault, cause
):
    engines = Sabotage(tmp_path).set(patience=3)
    with serve_command(tiny_repository, program=engines.program) as (serve, url):
        engines.set(**fault)
        with Client(url, timeout=60, retries=0) as client, pytest.raises(ServerError) as error:
            client.rerank("bar", PLACES)
        assert serve.wait(60) == 1
        assert cause in serve.stderr.read().splitlines()[-1]
    assert isinstance(error.value, UnavailableError) == (cause == "hangs")


def test_no_model_outlives_a_supervisor_that_is_killed_as_they_load(tiny_repository, tmp_path):
    engines, address = Sabotage(tmp_path).set(turns=0), Address.on_free_ports()
    command = [*engines.program, "serve", tiny_repository, *port_options(address)]
    with subprocess.Popen(command) as serve:
        wait_until(lambda: len(engines.calls()) == 2)
        started = psutil.Process(serve.pid).children(recursive=True)
        serve.kill()
    engines.set(turns=None)
    alive = psutil.wait_procs(started, timeout=20)[1]
    alive = [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
    for process in alive:
        process.kill()
    assert not alive


def test_a_gpu_engine_that_breaks_while_idle_ends_the_server(tiny_fp16, tmp_path):
    engines = Sabotage(tmp_path).set(check_every=0.5)
    models = shutil.copytree(tiny_fp16, tmp_path / "models")
    with serve_command(models, ["--device=cpu"], engines.program) as (serve, _):
        shutil.rmtree(models)  # As a new export would, which is no fault of the server's.
        checks = len(engines.calls())
        wait_until(lambda: len(engines.calls()) > checks + 20)
        engines.set(failures=999)
        assert "keeps failing" in serve.communicate(timeout=60)[1].splitlines()[-1]


@pytest.mark.parametrize(("name", "is_called"), [("pairs", True), ("copeland", False)])
def test_a_frozen_step_ends_the_server_whether_or_not_it_is_called(
    tiny_repository, name, is_called
):
    with serve_command(tiny_repository) as (serve, url), Client(url, retries=0) as client:
        (step := step_of(serve, name)).suspend()
        if is_called:
            with pytest.raises(UnavailableError):
                client.rerank("bar", PLACES)
        assert serve.wait(60) == 1
        assert "died or froze" in serve.stderr.read().splitlines()[-1]
    assert not psutil.wait_procs([step], timeout=10)[1]


def test_a_pause_of_every_process_harms_nothing(tiny_repository, tiny_reranker, tmp_path):
    """Each begins just after a call does, and Triton wakes first: the worst case for its own check.

    The last is longer than the front's patience.
    """
    engines, expected = Sabotage(tmp_path).set(patience=3), tiny_reranker.rerank("bar", PLACES)
    with (
        serve_command(tiny_repository, program=engines.program) as (serve, url),
        Client(url, retries=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        processes = [main := psutil.Process(serve.pid), *main.children(recursive=True)]
        for seconds in (1.1, 1.1, 3.5):
            first = engines.hold()
            call = pool.submit(client.rerank, "bar", PLACES)
            wait_until(lambda: len(engines.calls()) > first)  # noqa: B023
            for process in processes:
                process.suspend()
            time.sleep(seconds)
            for process in processes:
                process.resume()
                time.sleep(0.02)
            time.sleep(0.3)
            engines.set(turns=None)
            assert_same_ranking(call.result(), expected)
        assert serve.poll() is None
