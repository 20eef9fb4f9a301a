"""A server beyond loopback, with a key, and with the usual limit of 1,024 open files."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from h2ce import AuthenticationError, Client
from h2ce.serve.address import Address
from tests.support import (
    PROGRAM,
    SAMPLE_REQUEST,
    bare_inputs,
    h2ce,
    metrics_of,
    rest_command,
    serve_command,
)

KEY = "open-sesame"
KEYED, BEARER = os.environ | {"H2CE_API_KEY": KEY}, {"authorization": f"Bearer {KEY}"}
BODY = {"query": "bar", "texts": ["Sol"]}
MODELS = "rerank", "ensemble", "tokenize", "pointwise", "pairs", "pairwise", "copeland"
JAVA = """
import java.net.URI;
import java.net.http.*;

class Ask {
    public static void main(String[] given) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(given[0])).header("Authorization", given[1])
            .POST(HttpRequest.BodyPublishers.ofString(given[2])).build();
        for (int i = 0; i < 2; i++)
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


@pytest.fixture(scope="module")
def server(tiny_repository):
    address, port = Address.on_free_ports(), Address.on_free_ports().http_port
    program = "env", f"H2CE_API_KEY={KEY}\n", "prlimit", "--nofile=1024", *PROGRAM
    options = "--host=0.0.0.0", f"--rest-port={port}"
    with serve_command(tiny_repository, options, program, address) as (process, url):
        yield SimpleNamespace(
            address=address,
            url=url,
            port=port,
            api=f"http://127.0.0.1:{port}/rerank",
            http=f"http://127.0.0.1:{address.http_port}/v2",
            token=h2ce("token", env=KEYED).stdout.strip(),
            pid=process.pid,
        )
        process.terminate()
        assert len(process.stderr.readlines()) < 10
    assert process.returncode == 0


@pytest.mark.parametrize("model", MODELS)
def test_no_model_ranks_without_the_token(server, model):
    for headers in ({}, {"h2ce-token": KEY}, {"h2ce-token": ""}):
        for path in ("infer", "versions/1/infer", "generate", "generate_stream"):
            answer = httpx.post(f"{server.http}/models/{model}/{path}", json={}, headers=headers)
            assert answer.status_code == 403
        in_grpc = {f"triton-grpc-protocol-{name}": value for name, value in headers.items()}
        with (
            triton.InferenceServerClient(server.url) as bare,
            pytest.raises(InferenceServerException, match="restricted"),
        ):
            bare.infer(model, bare_inputs(b"bar", [b'"Sol"']), headers=in_grpc)


def test_a_stream_ranks_nothing_without_the_token(server):
    outcomes = []
    with triton.InferenceServerClient(server.url) as bare:
        bare.start_stream(lambda result, error: outcomes.append(error))
        with suppress(InferenceServerException):  # The refusal has closed the stream already.
            bare.async_stream_infer("rerank", bare_inputs(b"bar", [b'"Sol"']))
    assert "restricted" in str(outcomes[0])


def test_any_triton_client_ranks_with_the_token_that_h2ce_prints(server):
    assert KEY not in server.token
    with triton.InferenceServerClient(server.url) as bare:
        assert bare.is_server_ready()
        headers = {"triton-grpc-protocol-h2ce-token": server.token}
        answer = bare.infer("rerank", bare_inputs(b"bar", [b'"Sol"']), headers=headers)
        assert answer.as_numpy("ORDER").tolist() == [0]
    texts = {"QUERY": ["bar"], "CANDIDATES": ['"Sol"']}
    inputs = [{"name": n, "shape": [1], "datatype": "BYTES", "data": d} for n, d in texts.items()]
    url, headers = f"{server.http}/models/rerank/infer", {"h2ce-token": server.token}
    assert httpx.post(url, json={"inputs": inputs}, headers=headers).status_code == 200
    assert "h2ce_queue_depth" in metrics_of(server.address)


def test_our_client_sends_the_key_and_does_not_retry_a_wrong_one(server, tiny_server, monkeypatch):
    for key in (None, "wrong"):
        with (
            Client([server.url, tiny_server.grpc_url], api_key=key) as client,
            pytest.raises(AuthenticationError, match="H2CE_API_KEY"),
        ):
            [client.rerank("bar", ["Sol"]) for _ in range(2)]  # The two take turns.
    with Client(server.url, api_key=KEY) as client:
        assert client.rerank("bar", ["Sol"])
    monkeypatch.setenv("H2CE_API_KEY", KEY)
    with Client([server.url, tiny_server.grpc_url]) as client:
        assert all(client.rerank("bar", ["Sol"]) and client.model_info() for _ in range(2))


def test_our_commands_send_the_key(server):
    rerank = "rerank", SAMPLE_REQUEST, "--url", server.url
    assert "asks for a key" in h2ce(*rerank).stderr
    bench = "bench", SAMPLE_REQUEST, "--url", server.url, "--mode=single", "--runs=1", "--warm-up=0"
    assert [h2ce(*each, env=KEYED).returncode for each in (rerank, bench)] == [0, 0]
    echoed = h2ce("perf-analyzer", "--url", server.url, "--program=echo", env=KEYED).stdout
    assert f"-H triton-grpc-protocol-h2ce-token:{server.token}" in echoed
    for key, statuses in ((KEY, [200, 200]), ("wrong", [503, 500])):
        with rest_command(server.url, f"--api-key={key}", log=[]) as url:
            ranked = httpx.post(
                f"{url}/rerank", json=BODY, headers={"authorization": f"Bearer {key}"}
            )
            assert [httpx.get(f"{url}/health").status_code, ranked.status_code] == statuses


def test_only_ports_beyond_loopback_ask_for_it(tmp_path):
    def guarded(address, *options):
        return [each[2:6] for each in address.key_options(options)]

    local = Address(api_key=KEY)
    exposed = replace(local, host="0.0.0.0")
    assert [guarded(local), guarded(replace(exposed, api_key=None))] == [[], []]
    assert guarded(replace(exposed, tls=(tmp_path, tmp_path))) == ["grpc"]
    assert guarded(local, "--http-address=0.0.0.0") == ["http"]
    assert KEY not in repr(exposed)


def test_more_connections_than_it_may_open_files_keep_no_one_out(server):
    with ExitStack() as idle:
        for _ in range(1100):
            idle.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert httpx.post(server.api, json=BODY, headers=BEARER, timeout=60).status_code == 200
        assert len(os.listdir(f"/proc/{server.pid}/fd")) < 1000  # noqa: PTH208


def test_a_burst_on_tritons_port_passes_without_flooding_the_log(server):
    """The fixture counts the log's lines."""
    with ExitStack() as idle:
        for _ in range(1100):
            idle.enter_context(socket.create_connection(("127.0.0.1", server.address.http_port)))
        time.sleep(0.5)
    assert httpx.get(f"{server.http}/health/ready", timeout=60).status_code == 200


@pytest.mark.parametrize("program", ["java", "curl"])
def test_a_client_that_offers_http_2_is_answered(server, tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    (source := tmp_path / "Ask.java").write_text(JAVA)
    key, body = BEARER["authorization"], json.dumps(BODY)
    curl = "-s", "--http2", "--noproxy", "*", "-w", "\n", "-H", f"authorization: {key}", "-d", body
    arguments = {"java": [source, server.api, key, body], "curl": [*curl, server.api, server.api]}
    lines = subprocess.check_output([program, *arguments[program]]).splitlines()
    expected = httpx.post(server.api, json=BODY, headers=BEARER).json()
    assert list(map(json.loads, lines)) == [expected] * 2
