"""Start Triton on a repository, rerank a file of requests over gRPC, and stop the server.

python client/demo.py REPOSITORY REQUESTS
"""

import subprocess
import sys
from pathlib import Path

from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server

repository, requests = sys.argv[1:]
address = Address.on_free_ports()
print("Starting Triton ...", flush=True)
with running_server(Path(repository), address):
    print(f"Reranking {requests} over gRPC at {address.grpc_url}\n", flush=True)
    rerank = subprocess.run(
        [sys.executable, "-m", "h2ce", "rerank", requests, "--url", address.grpc_url]
    )
print("Triton stopped.")
sys.exit(rerank.returncode)
