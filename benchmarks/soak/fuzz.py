"""Odd requests through gRPC and HTTP. Each must get a ranking, or be refused as invalid.

python benchmarks/soak/fuzz.py MINUTES REPOSITORY...
"""

import asyncio
import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import httpx
import numpy as np
import tritonclient.grpc as triton
from odd_inputs import OddInputs
from rig import require, served

from h2ce import Client, H2ceError, InvalidRequestError
from h2ce.client.calls import triton_inputs, typed_errors

RANKED, REFUSED = "ranked", "refused"


def outcomes(grpc_url: str, http_url: str, seeds: Iterable[int]) -> Iterator[str]:
    """Of each seed's request. Any but RANKED and REFUSED is a fault, and names its seed."""
    with Client(grpc_url) as client:
        models = list(client.models())
    with (
        triton.InferenceServerClient(grpc_url) as bare,
        httpx.Client(base_url=http_url, timeout=60, trust_env=False) as http,
    ):
        for seed in seeds:
            inputs = OddInputs(seed, models)
            outcome = _over_http(http, inputs) if seed % 2 else _over_grpc(bare, inputs)
            yield outcome if outcome in (RANKED, REFUSED) else f"seed {seed}: {outcome[:200]}"


def _over_grpc(bare: triton.InferenceServerClient, inputs: OddInputs) -> str:
    tensors = inputs.tensors()
    try:
        with typed_errors("the fuzzed address"):
            answer = bare.infer(
                "rerank", triton_inputs(tensors), request_id=inputs.request_id(), client_timeout=60
            )
    except H2ceError as error:
        return REFUSED if isinstance(error, InvalidRequestError) else repr(error)
    order, score = answer.as_numpy("ORDER"), answer.as_numpy("SCORE")
    is_whole = sorted(order) == list(range(len(tensors["CANDIDATES"])))
    return RANKED if is_whole and (np.diff([*score, 0]) < 0).all() else f"{order} at {score}"


def _over_http(http: httpx.Client, inputs: OddInputs) -> str:
    route, body = inputs.http()
    answer = http.post(route, content=body)
    # 404 is for a model's name that the noise has changed.
    known = {200: RANKED, 400: REFUSED, 404: REFUSED, 413: REFUSED}
    return known.get(answer.status_code, f"{answer.status_code} {answer.text}")


async def fuzz(*repositories: Path, minutes: float = 2) -> str:
    end = time.monotonic() + 60 * minutes
    seeds = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count())
    with served(*repositories) as server:
        counts = Counter(outcomes(server.url, server.api, seeds))
        require(counts.keys() == {RANKED, REFUSED}, "\n".join([*counts, *server.log][:200]))
        require(not server.log, f"the server logged: {''.join(server.log[:50])}")
    return f"in {minutes:g} minutes: {dict(counts)}"


if __name__ == "__main__":
    print(asyncio.run(fuzz(*map(Path, sys.argv[2:]), minutes=float(sys.argv[1]))))
