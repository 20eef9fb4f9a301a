"""The examples in client/ run as written."""

import json
import subprocess
import sys

from h2ce.serve.address import Address
from tests.support import PROJECT, SAMPLE_REQUEST


def output_of(example, *arguments):
    python = [sys.executable] if example.endswith(".py") else []
    return subprocess.check_output([*python, PROJECT / "client" / example, *arguments], text=True)


def test_both_grpc_examples_print_the_same_top_three(tiny_server):
    ours = output_of("with_h2ce.py", tiny_server.grpc_url).splitlines()
    assert len(ours) == 5
    assert ours[:3] == output_of("with_tritonclient.py", tiny_server.grpc_url).splitlines()


def test_curl(tiny_server):
    answer = json.loads(output_of("with_curl.sh", f"127.0.0.1:{tiny_server.http_port}"))
    outputs = {output["name"]: output["data"] for output in answer["outputs"]}
    assert sorted(outputs["ORDER"]) == [0, 1]


def test_the_demo(tiny_repository):
    printed = output_of("demo.py", tiny_repository, SAMPLE_REQUEST)
    assert "Stage 2" in printed
    assert printed.endswith("Triton stopped.\n")


def test_a_search_falls_back_to_the_retriever_when_no_server_answers(tiny_server):
    ranked = output_of("with_a_retriever.py", 'sush "', tiny_server.grpc_url).splitlines()
    nobody = Address.on_free_ports().grpc_url
    retrieved = output_of("with_a_retriever.py", 'sush "', nobody).splitlines()
    assert "Little Nori" in retrieved
    assert "Corner Pharmacy" not in retrieved
    assert set(ranked) <= {*retrieved}
