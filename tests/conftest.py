import os
import resource

import pytest
import torch
from hypothesis import settings

from h2ce import Client, Reranker
from h2ce.api.target import Target
from h2ce.distill.run import distill
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server
from h2ce.train.recipe import Recipe
from h2ce.train.run import train
from tests.places import invented_places, varied_requests
from tests.support import QUICK_DISTILLING, with_config, write_lines
from tests.tiny_models import save_tiny

# The kernels' compiler reads this as it loads, and then runs them in NumPy.
os.environ.setdefault("TRITON_INTERPRET", str(int(not torch.cuda.is_available())))

# Some tests open more connections than the usual soft limit on files allows.
_, _MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (min(_MOST_FILES, 8192), _MOST_FILES))

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny-backbone"))


@pytest.fixture(scope="session")
def labelled_file(tmp_path_factory):
    """The label falls with distance alone, which the numeric heads can learn in seconds."""
    requests = []
    for seed in range(40):
        places = [place for place in invented_places(8, seed) if "distance_km" in place]
        labelled = [place | {"label": 1 / (1 + place["distance_km"])} for place in places]
        requests.append({"query": "nearest cafe", "candidates": labelled})
    return write_lines(tmp_path_factory.mktemp("labels") / "train.jsonl", requests)


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory, tiny_backbone, labelled_file):
    """Both stages, fully trained, and with no cascade: the paper's model."""
    folder = tmp_path_factory.mktemp("tiny-checkpoint")
    recipe = Recipe(epochs=4, pairwise_epochs=4, head_learning_rate=3e-3, dropout=0)
    train(load_model(tiny_backbone, "h2ce"), labelled_file, folder, recipe)
    return with_config(folder, cascade=None)


@pytest.fixture(scope="session")
def varied_file(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("varied") / "requests.jsonl", varied_requests(110))


@pytest.fixture(scope="session")
def tiny_cascade(tmp_path_factory, tiny_checkpoint, varied_file):
    """With a screen that it was taught, and settings that the tests can count on."""
    folder = tmp_path_factory.mktemp("tiny-cascade")
    distill(load_model(tiny_checkpoint), varied_file, folder, QUICK_DISTILLING)
    screen = {"share": 0.2, "cost": 0.2}
    return with_config(folder, cascade={"contenders": {"count": 4, "margin": 5}, "screen": screen})


@pytest.fixture(scope="session")
def cascade_repository(tmp_path_factory, tiny_cascade):
    folder = tmp_path_factory.mktemp("cascade-repository")
    export(load_model(tiny_cascade), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_repository(tmp_path_factory, tiny_checkpoint):
    folder = tmp_path_factory.mktemp("tiny-repository")
    export(load_model(tiny_checkpoint), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_fp16(tmp_path_factory, tiny_checkpoint):
    folder = tmp_path_factory.mktemp("tiny-fp16")
    export(load_model(tiny_checkpoint), folder, Target("onnxruntime", "fp16", "cuda"))
    return folder


@pytest.fixture(scope="session")
def tiny_server(tiny_repository):
    address = Address.on_free_ports()
    with running_server(tiny_repository, address):
        yield address


@pytest.fixture(scope="session")
def tiny_client(tiny_server):
    with Client(tiny_server.grpc_url) as client:
        yield client


@pytest.fixture(scope="session")
def tiny_reranker(tiny_checkpoint):
    """Runs in torch, so it shares no graph with the server."""
    return Reranker(tiny_checkpoint)
