"""The commands, as processes."""

import json
import os
import socket

import pytest

from tests.support import SAMPLE_REQUEST, h2ce, write_lines

REQUEST = json.loads(SAMPLE_REQUEST.read_text(encoding="utf-8"))


def test_json_output_is_the_same_from_a_server_a_repository_and_a_model(
    tiny_server, tiny_repository, tiny_checkpoint
):
    sources = {
        "--url": tiny_server.grpc_url,
        "--repository": tiny_repository,
        "--model": tiny_checkpoint,
    }
    first, *others = (
        json.loads(h2ce("rerank", SAMPLE_REQUEST, *source, "--top-k", 3, "--json").stdout)
        for source in sources.items()
    )
    assert first["id"] == REQUEST["id"]
    assert " ".join(first["results"][0]) == "index id score pointwise copeland truncated stage"
    assert sum(result["copeland"] is not None for result in first["results"]) == 3
    for other in others:
        assert other["results"] == [pytest.approx(each, abs=1e-4) for each in first["results"]]


def test_the_table_shows_stage_2_and_keeps_names_as_text(tiny_server, tmp_path):
    names = ["[red]Sol[/red]", "Vela\x1b[2J", "寿司 :smile:"]
    file = write_lines(tmp_path / "r.json", [{"query": "[b]bar", "candidates": names}])
    done = h2ce("rerank", file, "--url", tiny_server.grpc_url, env=os.environ | {"LANG": "C"})
    assert all(text in done.stdout for text in ("[b]bar", names[0], names[2], "Stage 2"))
    assert "\x1b" not in done.stdout
    assert " \n" not in done.stdout


def test_a_bad_line_is_reported_and_the_rest_are_answered(tiny_server, tmp_path):
    good, bad = json.dumps(REQUEST), json.dumps(REQUEST | {"candidates": [{"rating": 9}]})
    (file := tmp_path / "r.jsonl").write_text(f'\ufeff{good}\r\n{{"query\r\n\r\n{bad}\r\n{good}')
    done = h2ce("rerank", file, "--url", tiny_server.grpc_url, "--json")

    assert done.returncode == 1
    answered = ["results" in json.loads(line) for line in done.stdout.splitlines()]
    assert answered == [True, False, False, True]
    assert "line 2: not valid JSON" in done.stderr
    assert "line 4: candidate 0: `rating`" in done.stderr


def test_errors_are_one_plain_line(tiny_repository, tiny_backbone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        cases = {
            f"{port} (--grpc-port)": ["serve", tiny_repository, "--grpc-port", port],
            "not an exported repository": ["serve", tmp_path],
            "name its format": ["export", tiny_backbone, tmp_path],
            "not a folder": ["export", tmp_path / "absent", tmp_path],
        }
        for cause, arguments in cases.items():
            done = h2ce(*arguments)
            assert done.returncode == 1
            assert cause in done.stderr.splitlines()[-1]
            assert "Traceback" not in done.stderr


def test_doctor_says_what_works_and_how_to_add_the_rest(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['peft'] = None")
    lines = h2ce("doctor", env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout.splitlines()
    usable = {line[4:26].strip() for line in lines if line.startswith("yes")}
    assert usable >= {"OpenVINO", "ONNX Runtime", "Triton", "HTTP rerank API"}
    assert lines[-1].startswith("no")
    assert lines[-1].endswith("pip install '.[train]'")


def test_help_loads_nothing_heavy():
    done = h2ce("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "grpc", "fastapi", "scipy", "tokenizers", "jinja2"}
    assert done.stdout.isascii()
