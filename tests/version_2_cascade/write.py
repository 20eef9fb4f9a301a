"""Wrote this folder. It runs only with release 0.2.0 (commit 02c4d2c), from that checkout's root.

python PATH/write.py
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, "")

from tests.support import with_config, write_lines
from tests.tiny_models import WORDS, save_tiny

HERE = Path(__file__).parent
TEXTS = [f"{first} {second}" for first in WORDS.split()[:8] for second in WORDS.split()[8:]]


def h2ce(*arguments):
    return subprocess.check_output([sys.executable, "-m", "h2ce", *map(str, arguments)], text=True)


with tempfile.TemporaryDirectory() as scratch:
    candidates = [{"text": text, "label": int("cafe" in text)} for text in TEXTS]
    requests = [{"query": f"cafe {number}", "candidates": candidates} for number in range(100)]
    labels = write_lines(Path(scratch, "labels.jsonl"), requests)
    backbone = save_tiny(Path(scratch, "backbone"), hidden_size=8, intermediate_size=8)
    h2ce("train", backbone, labels, Path(scratch, "stages"), "--format=text", "--epochs=0.2")
    shutil.rmtree(HERE / "checkpoint", ignore_errors=True)
    options = "--layers=1", "--max-loss=50", "--contenders=4"
    h2ce("distill", Path(scratch, "stages"), labels, HERE / "checkpoint", *options)

# So loose a loss needs no margin, and the margin is what later releases must keep.
cascade = json.loads((HERE / "checkpoint/checkpoint.json").read_text())["cascade"]
cascade["screen"] |= {"margin": 0.0055}
with_config(HERE / "checkpoint", cascade=cascade)
h2ce("export", HERE / "checkpoint", HERE / "repository")
path = write_lines(HERE / "request.json", [{"query": "best bar", "candidates": TEXTS}])
ranked = h2ce("rerank", path, "--repository", HERE / "repository", "--json")
(HERE / "ranking.json").write_text(json.dumps(json.loads(ranked)["results"]) + "\n")
