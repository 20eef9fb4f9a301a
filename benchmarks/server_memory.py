"""The memory that serving takes: every process, shared pages counted once, at its peak.

python benchmarks/server_memory.py REPOSITORY REQUESTS
"""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from h2ce import Client
from h2ce.json_files import Request, read_records
from h2ce.triton.server import Address, running_server

CALLERS = 4


def gigabytes() -> float:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return float(sum(process.memory_full_info().pss for process in processes) / 1e9)


def main(repository: str, path: str) -> None:
    requests = [request for _, request in read_records(Path(path), Request)]
    address = Address.on_free_ports()
    with (
        running_server(Path(repository), address),
        Client(address.grpc_url) as client,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        peak = idle = gigabytes()
        calls = [pool.submit(client.rerank, r.query, r.candidates, r.position) for r in requests]
        while wait(calls, timeout=0.5).not_done:
            peak = max(peak, gigabytes())
    ranked = sum(len(call.result()) for call in calls)
    print(f"{idle:.2f} GB when ready; {peak:.2f} GB at most while ranking {ranked:,} candidates")


if __name__ == "__main__":
    main(*sys.argv[1:])
