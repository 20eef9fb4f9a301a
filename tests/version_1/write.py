"""Wrote this folder. It runs only with release 0.1.0 (commit bcc4ad6), from that checkout's root.

python PATH/write.py
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, "")

from tests.places import invented_places
from tests.support import write_lines
from tests.tiny_models import save_tiny

HERE = Path(__file__).parent


def h2ce(*arguments):
    return subprocess.check_output([sys.executable, "-m", "h2ce", *map(str, arguments)], text=True)


with tempfile.TemporaryDirectory() as scratch:
    requests = [
        {
            "query": "best cafe",
            "candidates": [p | {"label": p.get("rating", 0)} for p in invented_places(12, seed)],
        }
        for seed in range(20)
    ]
    labels = write_lines(Path(scratch, "labels.jsonl"), requests)
    backbone = save_tiny(Path(scratch, "backbone"))
    options = "--format", HERE / "format.toml", "--save-precision", "fp16"
    shutil.rmtree(HERE / "checkpoint", ignore_errors=True)
    h2ce("train", backbone, labels, HERE / "checkpoint", *options)

h2ce("export", HERE / "checkpoint", HERE / "repository")
request = {"query": "best cafe", "candidates": [*invented_places(14, 99), "long name " * 90]}
path = write_lines(HERE / "request.json", [request])
ranked = h2ce("rerank", path, "--repository", HERE / "repository", "--json")
(HERE / "ranking.json").write_text(json.dumps(json.loads(ranked)["results"]) + "\n")
