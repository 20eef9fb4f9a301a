"""The package works once it is installed, away from the checkout, with only what it declares."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import PROJECT, SAMPLE_REQUEST, install, serve_command


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, PROJECT], check=True)
    return next(folder.glob("*.whl"))


def test_the_base_install_is_a_working_client_without_torch(wheel, tiny_server, tmp_path):
    scripts = install(tmp_path, wheel, "3.15")
    assert not list(tmp_path.glob("lib/*/site-packages/torch"))
    rerank = [scripts / "h2ce", "rerank", SAMPLE_REQUEST, "--json"]
    answer = subprocess.check_output([*rerank, "--url", tiny_server.grpc_url], cwd=tmp_path)
    assert len(json.loads(answer)["results"]) == 12
    assert "'.[export]'" in subprocess.run(rerank, capture_output=True, text=True).stderr


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_full_install_exports_serves_and_reranks(wheel, tmp_path, source):
    # Older releases of pip refuse a git URL that has no host.
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{PROJECT}"
    h2ce = install(tmp_path / "venv", f"h2ce[all] @ {url}") / "h2ce"
    install(tmp_path / "venv/triton", f"h2ce[serve] @ {url}", f"{sys.prefix}/triton/bin/python")
    request = shutil.copy(SAMPLE_REQUEST, tmp_path)

    subprocess.run([h2ce, "export", "starter", "models"], cwd=tmp_path, check=True)
    with serve_command(tmp_path / "models", program=[h2ce]) as (serve, url):
        served, in_process = (
            subprocess.check_output([h2ce, "rerank", request, *source], cwd=tmp_path, text=True)
            for source in (["--url", url], [])
        )
    assert serve.returncode == 0
    assert "Sushi" in served
    assert served == in_process
