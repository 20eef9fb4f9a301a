"""The time from a request's text to token ids, which the GPU check leaves out.

python benchmarks/tokenizing.py REQUESTS
"""

import sys
import time
from pathlib import Path
from statistics import median

from h2ce.checkpoints.checkpoint import load_model
from h2ce.json_files import Request, read_records

ROUNDS = 5

requests = [request for _, request in read_records(Path(sys.argv[1]), Request)]
tokenize, seconds = load_model("starter").tokenizer, []
for request in requests * ROUNDS:
    start = time.perf_counter()
    tokenize(request.encoded())
    seconds.append(time.perf_counter() - start)
print(f"Median: {median(seconds) * 1000:.1f} ms a request")
