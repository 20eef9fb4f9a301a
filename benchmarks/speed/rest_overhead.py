"""What the HTTP rerank API adds to a request of 100 places, against gRPC, turn by turn.

python benchmarks/speed/rest_overhead.py [GRPC_HOST:PORT [REST_HOST:PORT]]

The places differ only in their ids, so the model scores one, and its noise does not hide the rest.
"""

import http.client
import json
import sys

import numpy as np
from stopwatch import in_turns

from h2ce import Client
from h2ce.bench.workload import invented_requests

TURNS, WARM_UP = 600, 50


def main(grpc_url: str = "127.0.0.1:8001", rest_url: str = "127.0.0.1:8080") -> None:
    [request] = invented_requests(count=1)
    query = f"{request.query}; Position: 48.0, 11.0"
    places = [request.candidates[0] | {"id": number} for number in range(100)]
    documents, api = list(map(json.dumps, places)), http.client.HTTPConnection(rest_url)

    def over_http() -> None:
        api.request(
            "POST", "/v2/rerank", json.dumps({"query": query, "documents": documents}).encode()
        )
        if len(json.load(api.getresponse())["results"]) != len(places):
            sys.exit("the answer is incomplete")

    with Client(grpc_url) as client:
        calls = (lambda: client.rerank(query, places)), over_http
        times = 1000 * in_turns([calls] * TURNS)[WARM_UP:]
    grpc, rest = np.median(times, axis=0)
    low, added, high = np.percentile(times[:, 1] - times[:, 0], [25, 50, 75])
    print(f"gRPC {grpc:.1f} ms, HTTP {rest:.1f} ms: it adds {added:.2f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
