"""What a server lets out, and lets in."""

import json
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from h2ce import Client, InvalidRequestError, Reranker, Tls, UnavailableError
from h2ce.serve.address import Address
from tests.support import PROGRAM, SAMPLE_REQUEST, h2ce, serve_command
from tests.tiny_models import save_tiny


def http(address, path, body=None):
    return urllib.request.urlopen(f"http://127.0.0.1:{address.http_port}/v2/{path}", body)


def test_it_stays_on_loopback_and_logs_no_request(tiny_repository):
    with serve_command(tiny_repository) as (serve, url), Client(url) as client:
        client.rerank("quagga", [{"name": "okapi", "lat": 1, "lon": 2}], (12.3456, 65.4321))
        with suppress(InvalidRequestError):
            client.rerank("quagga; Position: 12.3456", [{"name": "okapi", "lat": 1, "lon": 2}])
        processes = [main := psutil.Process(serve.pid), *main.children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        serve.terminate()
        log = serve.stderr.read()

    assert sum(each.status == "LISTEN" for each in sockets) == 3
    ends = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert {ip.removeprefix("::ffff:") for ip in ends} == {"127.0.0.1"}
    assert not any(secret in log for secret in ("quagga", "okapi", "12.3456"))


@pytest.mark.parametrize(
    ("path", "method"),
    [
        ("repository/index", "get_model_repository_index"),
        ("logging", "get_log_settings"),
        ("trace/setting", "get_trace_settings"),
        ("systemsharedmemory/unregister", "get_system_shared_memory_status"),
        ("cudasharedmemory/unregister", "get_cuda_shared_memory_status"),
    ],
)
def test_the_management_apis_are_closed(tiny_server, path, method):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        http(tiny_server, path, b"{}")
    with (
        triton.InferenceServerClient(tiny_server.grpc_url) as bare,
        pytest.raises(InferenceServerException, match="restricted"),
    ):
        getattr(bare, method)()


@pytest.mark.parametrize(
    "path", ["health/ready", "models/rerank", "models/rerank/config", "models/stats"]
)
def test_health_metadata_config_and_statistics_are_open(tiny_server, path):
    assert http(tiny_server, path).status == 200


def test_a_bad_request_over_http_is_a_400_that_names_its_cause(tiny_server):
    texts = {"QUERY": ["bar"], "CANDIDATES": ['{"rating": 9}']}
    inputs = [{"name": n, "shape": [1], "datatype": "BYTES", "data": d} for n, d in texts.items()]
    with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
        http(tiny_server, "models/rerank/infer", json.dumps({"inputs": inputs}).encode())
    assert "candidate 0: `rating`" in json.load(refusal.value)["error"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    cert, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=h2ce -addext"
    files = "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return cert, key


def test_unfinished_handshakes_make_room_and_an_idle_caller_delays_no_stop(certificate):
    (cert, key), port = certificate, Address.on_free_ports().http_port
    options = f"--url={Address.on_free_ports().grpc_url}", f"--port={port}"
    command = "prlimit", "--nofile=1024", *PROGRAM, "rest", "--tls-cert", cert, "--tls-key", key
    with ExitStack() as stack:
        rest = stack.enter_context(subprocess.Popen([*command, *options], stderr=subprocess.PIPE))
        stack.callback(rest.kill)
        assert rest.stderr.readline().startswith(b"Ready")
        for _ in range(2000):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        trusting = ssl.create_default_context(cafile=cert)
        api = stack.enter_context(httpx.Client(verify=trusting, trust_env=False))
        assert api.get(f"https://127.0.0.1:{port}/health/live").status_code == 200
        rest.terminate()
        assert rest.communicate(timeout=20)[1] == b"Stopped.\n"


def test_tls_admits_only_clients_that_trust_it(tiny_repository, certificate):
    cert, key = certificate
    with serve_command(tiny_repository, ["--tls-cert", cert, "--tls-key", key]) as (_, url):
        with Client(url, tls=Tls(cert)) as client:
            assert len(client.rerank("bar", ["Sol"])) == 1
        assert h2ce("rerank", SAMPLE_REQUEST, "--url", url, "--tls-ca", cert).returncode == 0
        for tls in (False, True):
            with Client(url, retries=0, tls=tls) as client, pytest.raises(UnavailableError):
                client.rerank("bar", ["Sol"])
    assert Address("0.0.0.0", tls=(cert, key)).listeners["http"][0] == "127.0.0.1"
    swapped = h2ce("serve", tiny_repository, "--tls-cert", key, "--tls-key", cert)
    assert "must be a PEM certificate" in swapped.stderr


def test_a_models_own_code_is_never_run(tmp_path):
    classes = dict.fromkeys(("AutoConfig", "AutoModelForSequenceClassification"), "own.Own")
    folder = save_tiny(tmp_path / "model", auto_map=classes)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert len(Reranker(folder, "text").rerank("bar", ["Sol"])) == 1
    assert not (tmp_path / "ran").exists()
