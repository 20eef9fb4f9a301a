"""Servers that are stopped or killed, and machines that run short."""

import asyncio
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from h2ce import AsyncClient, Client, ServerError, UnavailableError
from h2ce.serve.address import Address
from tests.places import invented_places
from tests.sabotage import Sabotage
from tests.support import (
    PROGRAM,
    assert_all_gone,
    assert_same_ranking,
    contents,
    metrics_of,
    serve_command,
    served,
    traces_of,
    wait_until,
    write_lines,
)

PLACES = invented_places(14)
RANKED = "h2ce_candidates_total"


def test_stopping_finishes_the_requests_in_flight(tiny_repository, tiny_reranker, tmp_path):
    address, engines, places = Address.on_free_ports(), Sabotage(tmp_path), invented_places(200)
    with (
        serve_command(tiny_repository, program=engines.program, address=address) as (serve, url),
        Client(url, retries=0) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        traces, _ = traces_of(serve), engines.hold()
        in_flight = [pool.submit(client.rerank, "bar", places) for _ in range(3)]
        wait_until(lambda: metrics_of(address)["h2ce_queue_depth"] == 3)
        serve.send_signal(signal.SIGTERM)
        assert serve.stderr.readline().startswith("Finishing")
        wait_until(lambda: "stopping" in refusal(url))
        engines.set(turns=None)
        for each in in_flight:
            assert_same_ranking(each.result(), tiny_reranker.rerank("bar", places))
        assert serve.stderr.read() == "Stopped.\n"
    assert serve.returncode == 0
    assert_all_gone(*traces)


def refusal(url):
    with Client(url, timeout=0.5, retries=0) as client, pytest.raises(ServerError) as error:
        client.rerank("bar", PLACES)
    return str(error.value) if isinstance(error.value, UnavailableError) else ""


def test_a_second_ctrl_c_stops_at_once_and_says_what_was_lost(tiny_repository, tmp_path):
    engines = Sabotage(tmp_path)
    with (
        serve_command(tiny_repository, program=engines.program) as (serve, url),
        Client(url, retries=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        traces, first = traces_of(serve), engines.hold()
        held = pool.submit(client.rerank, "bar", PLACES)
        wait_until(lambda: len(engines.calls()) > first)
        serve.send_signal(signal.SIGINT)
        assert serve.stderr.readline().startswith("Finishing")
        time.sleep(0.5)
        serve.send_signal(signal.SIGINT)
        assert serve.stderr.read() == "h2ce: stopped early; requests left unfinished: 1\n"
        assert isinstance(held.exception(), UnavailableError)
    assert_all_gone(*traces)


def test_two_servers_lose_no_request_when_each_goes_in_turn(tiny_repository, tiny_reranker):
    """One is stopped and started again, and then the other loses a step."""
    old, new = Address.on_free_ports(), Address.on_free_ports()
    urls, done = [old.grpc_url, new.grpc_url], threading.Event()
    expected = tiny_reranker.rerank("bar", PLACES, top_k=4)

    def load(client):
        while not done.wait(0.01):
            assert_same_ranking(client.rerank("bar", PLACES, top_k=4), expected)

    async def async_load():
        async with AsyncClient(urls) as client:
            while not done.wait(0.01):
                assert_same_ranking(await client.rerank("bar", PLACES, top_k=4), expected)

    def wait_for_traffic(address):
        before = metrics_of(address)[RANKED]
        wait_until(lambda: done.is_set() or metrics_of(address)[RANKED] > before + 100)

    with (
        serve_command(tiny_repository, address=old) as (doomed, _),
        Client(urls) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        callers = [pool.submit(load, client) for _ in range(2)]
        callers.append(pool.submit(asyncio.run, async_load()))
        for caller in callers:
            caller.add_done_callback(lambda _: done.set())
        try:
            with serve_command(tiny_repository, address=new):
                wait_for_traffic(new)
            with serve_command(tiny_repository, address=new):
                wait_for_traffic(new)
                children, shared = traces_of(doomed)
                children[-1].kill()
                assert doomed.wait(timeout=30) == 1
                wait_for_traffic(new)
                done.set()
                for caller in callers:
                    caller.result()
        finally:
            done.set()
        assert "one of its steps died" in doomed.stderr.read()
    assert_all_gone(children, shared)


def test_too_little_shared_memory_is_named(tiny_repository, monkeypatch):
    dockers = shutil.disk_usage("/dev/shm")._replace(free=64 * 2**20)
    monkeypatch.setattr("shutil.disk_usage", lambda _: dockers)
    with pytest.raises(ServerError, match=r"64 MiB free.*--shm-size"), served(tiny_repository):
        pass


@pytest.mark.parametrize("command", ["export", "export to torch", "train", "synthesize"])
def test_a_disk_that_fills_gives_one_message_and_spoils_nothing(
    command, tiny_repository, tiny_checkpoint, labelled_file, tmp_path
):
    earlier = shutil.copytree(tiny_repository, tmp_path / "models")
    catalogue = write_lines(tmp_path / "places.jsonl", invented_places(80))
    arguments = {
        "export": ["export", tiny_checkpoint, earlier],
        "export to torch": ["export", tiny_checkpoint, earlier, "--engine=torch"],
        "train": ["train", tiny_checkpoint, labelled_file, tmp_path / "new", "--epochs=0.1"],
        "synthesize": ["synthesize", catalogue, "-o", tmp_path / "new.jsonl"],
    }[command]
    before = contents(tmp_path)
    limited = ["prlimit", "--fsize=100000", *PROGRAM, *arguments]
    done = subprocess.run(limited, capture_output=True, text=True)

    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "File too large" in done.stderr.splitlines()[-1]
    assert contents(tmp_path) == before
