"""Write the films that a screen is taught and tested on, and the places that one is tested on.

python benchmarks/distilling.py DATA_FOLDER OUTPUT_FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

from msrd import Request, as_text, read_split, write_requests

from h2ce.data.files.catalogue import read_catalogue

FILMS_FOR_A_QUERY, FILM_QUERIES_TO_FIT, FILM_QUERIES_TO_TEST = 100, 200, 400
PLACES_FOR_A_QUERY = 1000


def among_places(catalogue: Path) -> Iterator[Request]:
    """Each query over a sample of one city, asked from one of its places."""
    random, places = Random(0), read_catalogue(catalogue)
    _, *queries = Path(__file__).with_name("everyday_queries.txt").read_text("utf-8").splitlines()
    for query in queries:
        drawn = random.sample(places, PLACES_FOR_A_QUERY)
        yield {"query": query, "position": [drawn[0]["lat"], drawn[0]["lon"]], "candidates": drawn}


def among_films(requests: list[Request], every: list[Request]) -> Iterator[Request]:
    """With other queries' films added, which no one has judged, and which count as not relevant."""
    random = Random(0)
    films = {film["id"]: film for request in every for film in request["candidates"]}
    for request in requests:
        own = {film["id"]: film for film in request["candidates"]}
        drawn = (key for key in random.sample(list(films), 2 * FILMS_FOR_A_QUERY) if key not in own)
        filled = [*own.values(), *(films[key] | {"label": 0} for key in drawn)][:FILMS_FOR_A_QUERY]
        yield request | {"candidates": random.sample(filled, len(filled))}


def main(data: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    write_requests(output / "places-test.jsonl", among_places(data / "places/boulder.parquet"))

    train, dev = (
        [as_text(each, "text") for each in read_split(data / "msrd", split)]
        for split in ("train", "dev")
    )
    Random(0).shuffle(train)
    fitted, taught = train[:FILM_QUERIES_TO_FIT], train[FILM_QUERIES_TO_FIT:]
    write_requests(output / "films-teach.jsonl", taught)
    write_requests(output / "films-fit.jsonl", among_films(fitted, train))
    write_requests(
        output / "films-test.jsonl", among_films(Random(0).sample(dev, FILM_QUERIES_TO_TEST), train)
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
