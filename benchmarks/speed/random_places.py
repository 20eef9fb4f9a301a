"""Write requests of 1,000 places, drawn at random, on which each precision is timed.

python benchmarks/speed/random_places.py DATA_FOLDER OUTPUT_FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from h2ce.data.files.catalogue import read_catalogue

PLACES_FOR_A_QUERY = 1000


def among_places(catalogue: Path) -> Iterator[dict[str, Any]]:
    """Each query over a sample of one city, asked from one of its places."""
    random, places = Random(0), read_catalogue(catalogue)
    _, *queries = Path(__file__).with_name("everyday_queries.txt").read_text("utf-8").splitlines()
    for query in queries:
        drawn = random.sample(places, PLACES_FOR_A_QUERY)
        yield {"query": query, "position": [drawn[0]["lat"], drawn[0]["lon"]], "candidates": drawn}


def main(data: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    requests = among_places(data / "places/boulder.parquet")
    (output / "places-test.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(requests))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
