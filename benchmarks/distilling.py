"""Write the requests that the multilingual model's screens are taught and tested on.

python benchmarks/distilling.py DATA_FOLDER STARTER_WORK_FOLDER OUTPUT_FOLDER

The second folder is the one that starter/distill.sh drew its requests into.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

from msrd import Request, as_text, read_split, write_requests

from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.synthesize.run import synthesize

FILMS_FOR_A_QUERY, FILM_QUERIES_TO_FIT, FILM_QUERIES_TO_TEST = 100, 200, 400
PLACES_FOR_A_QUERY, PLACE_QUERIES_TO_FIT = 1000, 80


def read_lines(path: Path) -> list[Request]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def among_places(requests: list[Request], catalogue: Path) -> Iterator[Request]:
    """Each query over a sample of one city, asked from one of its places."""
    random, places = Random(0), read_catalogue(catalogue)
    for request in requests:
        drawn = random.sample(places, PLACES_FOR_A_QUERY)
        position = [drawn[0]["lat"], drawn[0]["lon"]]
        yield {"query": request["query"], "position": position, "candidates": drawn}


def among_films(requests: list[Request], every: list[Request]) -> Iterator[Request]:
    """With other queries' films added, which no one has judged, and which count as not relevant."""
    random = Random(0)
    films = {film["id"]: film for request in every for film in request["candidates"]}
    for request in requests:
        own = {film["id"]: film for film in request["candidates"]}
        drawn = (key for key in random.sample(list(films), 2 * FILMS_FOR_A_QUERY) if key not in own)
        filled = [*own.values(), *(films[key] | {"label": 0} for key in drawn)][:FILMS_FOR_A_QUERY]
        yield request | {"candidates": random.sample(filled, len(filled))}


def main(data: Path, drawn: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    everyday = read_lines(data / "requests.jsonl")
    tested = {each["query"].casefold() for each in everyday}
    taught = [
        each for each in read_lines(drawn / "sixes.jsonl") if each["query"].casefold() not in tested
    ]
    write_requests(output / "places-teach.jsonl", taught)
    two_cities = [drawn / f"catalogues/{name}.jsonl" for name in ("porto", "munich")]
    synthesize(two_cities, output / "places-fit.jsonl", PLACE_QUERIES_TO_FIT, PLACES_FOR_A_QUERY, 1)
    write_requests(
        output / "places-test.jsonl", among_places(everyday, data / "places/boulder.parquet")
    )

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
