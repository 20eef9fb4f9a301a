"""The latency harness. What is asserted of time is only that a planted stall shows."""

import asyncio
import json
import math
import threading
import time
from random import Random

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import UnavailableError
from h2ce.bench.load import Sample, closed_loop, confidence_in_p99, open_loop, percentile_ms
from h2ce.bench.perf_analyzer import input_data
from h2ce.bench.run import bench
from h2ce.bench.settings import Settings
from h2ce.bench.workload import invented_requests
from h2ce.models.checkpoint import load_model
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server
from tests.support import SAMPLE_REQUEST, h2ce, write_lines


@given(st.lists(st.floats(0, 1e4), min_size=1), st.integers(0, 5), st.integers(1, 100))
def test_a_percentile_is_the_least_latency_that_covers_its_share(latencies, errors, percent):
    samples = [Sample(0, each, None) for each in latencies] + [Sample(0, 0, "refused")] * errors
    found, needed = percentile_ms(samples, percent), percent * len(samples)
    assert 100 * sum(each < found for each in latencies) < needed
    assert found == math.inf or 100 * sum(each <= found for each in latencies) >= needed


def test_459_requests_are_the_fewest_for_99_percent_confidence():
    assert confidence_in_p99(458, 0) < 0.99 < confidence_in_p99(459, 0)
    assert confidence_in_p99(661, 1) < 0.99 < confidence_in_p99(662, 1)


def test_a_closed_loop_keeps_its_callers_busy_and_records_errors():
    waiting, most, sent = 0, 0, []

    async def send(number):
        nonlocal waiting, most
        sent.append(number)
        most = max(most, waiting := waiting + 1)
        await asyncio.sleep(0)
        waiting -= 1
        if number == 7:
            raise UnavailableError("busy")

    samples = asyncio.run(closed_loop(send, callers=3, count=10))
    assert (most, sent) == (3, list(range(10)))
    assert [each.error for each in samples if each.error] == ["UnavailableError: busy"]


def test_the_rate_sent_is_the_rate_stated():
    samples = asyncio.run(
        open_loop(lambda _: asyncio.sleep(0), rate=2000, count=100, bound_ms=math.inf)
    )
    assert 100 / samples[-1].scheduled_s == pytest.approx(2000, rel=0.03)


def test_a_stall_of_the_sender_counts_against_the_requests_it_held_back():
    async def send(number):
        if number == 0:
            time.sleep(0.5)

    samples = asyncio.run(open_loop(send, rate=200, count=50, bound_ms=math.inf))
    assert all(each.latency_ms >= 500 - 1000 * each.scheduled_s for each in samples)
    assert percentile_ms(samples, 50) > 250


def test_a_stalled_server_shows_in_the_figures(tiny_repository):
    """Triton is frozen for 2 seconds, just as the first rate is tried."""
    address, requests = Address.on_free_ports(), invented_requests(2, 4)
    settings = Settings(
        ("poisson",), 20, 10, callers=(1,), p99_ms=1000, poisson_requests=500, trials=1
    )

    with running_server(tiny_repository, address) as process:
        triton = psutil.Process(process.pid)

        def stall_soon(report):
            if report.runs[-1].mode == "sweep":
                threading.Timer(0.5, triton.suspend).start()
                threading.Timer(2.5, triton.resume).start()

        report = asyncio.run(bench(address.grpc_url, requests, settings, stall_soon))

    run = report.runs[-1]
    assert run.mode == "poisson"
    assert run.max_ms > 1500
    assert run.p99_ms > 1000
    assert sum(each.latency_ms > 1000 for each in run.samples) > 5  # A closed loop would see one.
    assert len(run.samples) < 500
    assert report.capacity.rate is None


def test_the_command_reports_every_mode(tiny_server, tiny_checkpoint, tmp_path):
    quick = "--runs 6 --warm-up 1 --callers 1 --callers 3 --poisson-requests 12 --trials 2"
    files = ["--json", tmp_path / "out/b.json", "--plot", tmp_path / "b.png"]
    done = h2ce("bench", "--url", tiny_server.grpc_url, *quick.split(), "--p99-ms", 60_000, *files)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("p99 ms", "half matrix", "The highest rate"))
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")

    report = json.loads((tmp_path / "out/b.json").read_text())
    assert [(run["mode"], len(run["samples"])) for run in report["runs"]] == [
        *[("single", 6)] * 3,
        *[("sweep", 6)] * 2,
        *[("poisson", 12)] * 2,
    ]
    assert report["capacity"]["rate"] == report["runs"][-1]["offered_rate"]
    assert report["hardware"]["cores"] == psutil.cpu_count()
    for run in report["runs"]:
        assert list(run["steps"]) == ["tokenize", "pointwise", "pairs", "pairwise", "copeland"]
        assert run["max_ms"] == max(sample["latency_ms"] for sample in run["samples"])

    assert report["server"]["exported_for"] == "openvino, fp32, cpu"

    tokenize, first_ten = (
        load_model(tiny_checkpoint).tokenizer,
        Random(0).sample(invented_requests(), 20)[:10],
    )
    lengths = [tokenize(each.encoded()).sequences.lengths.sum() for each in first_ten]
    assert report["tokens"]["pointwise"]["tokens_in_request"] == sum(lengths) / len(lengths)
    assert report["tokens"]["pairwise"]["sequences_in_request"] == 90


def test_failed_requests_are_counted_and_never_timed_as_answers(tiny_server, tmp_path):
    good, bad = ({"query": "bar", "candidates": [{"rating": rating}]} for rating in (4, 9))
    checked_first = Random(0).sample(range(20), 20)[:10]
    file = write_lines(
        tmp_path / "r.jsonl", [good if n in checked_first else bad for n in range(20)]
    )
    options = ["--mode", "single", "--runs", 20, "--json", tmp_path / "b.json"]
    done = h2ce("bench", file, "--url", tiny_server.grpc_url, *options)
    [run] = json.loads((tmp_path / "b.json").read_text())["runs"]
    assert (sum(run["errors"].values()), run["p90_ms"], done.returncode) == (10, None, 1)
    assert "failed" in done.stdout
    assert "`rating` must be at most 5" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bench"], "is unavailable"),
        (["perf-analyzer", "--program", "absent"], "cannot find absent"),
    ],
)
def test_errors_are_plain(tiny_server, arguments, cause):
    address = tiny_server if "--program" in arguments else Address.on_free_ports()
    done = h2ce(*arguments, SAMPLE_REQUEST, "--url", address.grpc_url)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_perf_analyzer_input_holds_each_tensor_with_its_shape():
    [request] = invented_requests(1, 3)
    [step] = json.loads(input_data([request.encoded(5)]))["data"]
    assert step["CANDIDATES"]["shape"] == [3]
    assert list(map(json.loads, step["CANDIDATES"]["content"])) == request.candidates
    assert step["TOP_K"] == {"content": [5], "shape": [1]}
