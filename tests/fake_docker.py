"""Stands in for `docker`, by running h2ce here, on the CPU, with the embedded Triton.

`python -P fake_docker.py FOLDER ARGUMENT...` notes each call in the folder. A build only copies
the graphs, from those that STAND_IN_PLANS names if it is set.
"""

import json
import os
import shutil
import signal
import sys
from itertools import pairwise
from pathlib import Path

from h2ce.serve.address import Address


def main(folder, verb, *arguments):
    with (folder / "calls").open("a") as calls:
        print(json.dumps([verb, *arguments]), file=calls)
    options = dict(pairwise(arguments))
    volumes = (value.split(":") for key, value in pairwise(arguments) if key == "--volume")
    outside = {target: source for source, target, *_ in volumes}
    h2ce = sys.executable, "-m", "h2ce"
    if verb == "stop":
        os.kill(int((folder / arguments[-1]).read_text().split()[0]), signal.SIGTERM)
    elif "/graphs" in outside:
        plans = options["/graphs"].replace("/out", outside["/out"], 1)
        shutil.copytree(os.environ.get("STAND_IN_PLANS", outside["/graphs"]), plans)
    elif "/models" in outside:
        port, free = options["--publish"].split(":")[1], Address.on_free_ports()
        (folder / options["--name"]).write_text(f"{os.getpid()} {port}")
        ports = f"--http-port={free.http_port}", f"--metrics-port={free.metrics_port}"
        command = "serve", outside["/models"], "--device=cpu", f"--grpc-port={port}", *ports
        os.execv(h2ce[0], [*h2ce, *command])
    elif "perf-analyzer" in arguments:
        [name] = (each.partition("container:")[2] for each in arguments if "container:" in each)
        url = f"--url=127.0.0.1:{(folder / name).read_text().split()[1]}"
        os.execv(h2ce[0], [*h2ce, *arguments[arguments.index("perf-analyzer") :], url])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
