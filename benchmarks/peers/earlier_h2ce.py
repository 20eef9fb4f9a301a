"""Another release of h2ce, in its own environment. It answers lines of JSON, and times itself.

python earlier_h2ce.py REPOSITORY GRPC_URL [OPTIONS OF h2ce serve]
"""

import json
import subprocess
import sys
import time

from h2ce import Client


def main(repository: str, url: str, *options: str) -> None:
    command = [sys.executable, "-m", "h2ce", "serve", repository, *options]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        Client(url) as client,
    ):
        try:
            assert any(line.startswith("Ready") for line in server.stderr or ())
            for line in sys.stdin:
                arguments, start = json.loads(line), time.perf_counter()
                ranking = client.rerank(*arguments)
                seconds = time.perf_counter() - start
                logits = [each.pointwise for each in sorted(ranking, key=lambda each: each.index)]
                print(json.dumps([seconds, logits, ranking.order]), flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
