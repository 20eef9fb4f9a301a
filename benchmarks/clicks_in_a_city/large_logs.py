"""The processor time and memory that it takes to read a log of a million shown results.

python benchmarks/clicks_in_a_city/large_logs.py WORKLOAD WORK [FILE...]

That covers all that `train` and `evaluate` do before they use a model, the bias's estimate too.
"""

import csv
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from random import Random

from crowd import PAGE_SIZE, Crowd, Record, Visit, write_lines
from recipe import measured

from h2ce.api.geo import haversine_km

PAGES, VISITS = 100_000, 5000
READ = """import sys, pathlib
from h2ce.data.files.labels import Reading, read_labelled
from h2ce.pipeline.formats.schema import load_format
log, *places = map(pathlib.Path, sys.argv[1:])
reading = Reading(places=places[0] if places else None).for_format(load_format("h2ce"))
print(read_labelled(log, None, reading).bias, end="")"""


def rows(visits: list[Visit]) -> Iterator[tuple[Record, Record, Record]]:
    """Each as the search, the showing and the place. No two users stand at the same spot."""
    random = Random(0)
    for number in range(PAGES):
        query, position, places, chances = random.choice(visits)
        lat, lon = (round(random.gauss(degrees, 0.001), 5) for degrees in position)
        search = {"query_id": f"q{number}", "query": query, "user_lat": lat, "user_lon": lon}
        for rank, index in enumerate(random.sample(range(2 * PAGE_SIZE), PAGE_SIZE), 1):
            is_clicked = random.random() < chances[index] / rank
            yield search, {"shown_at": rank, "clicked": is_clicked}, places[index]


def table(visits: list[Visit]) -> Iterator[Record]:
    for search, showing, place in rows(visits):
        km = haversine_km((search["user_lat"], search["user_lon"]), (place["lat"], place["lon"]))
        written = {"categories": ";".join(place["categories"]), "distance_km": round(km, 2)}
        yield search | showing | place | written


def impressions(visits: list[Visit]) -> Iterator[Record]:
    for number, (search, showing, place) in enumerate(rows(visits)):
        about = {"object": {"object_id": place["id"]}, "position": {"ordinal": showing["shown_at"]}}
        for action in ["impression"] + ["click"] * showing["clicked"]:
            yield search | {"action_name": action, "timestamp": number, "event_attributes": about}


def pages(visits: list[Visit]) -> Iterator[Record]:
    for search, own in groupby(rows(visits), key=lambda row: row[0]):
        yield search | {"candidates": [place | showing for _, showing, place in own]}


def main(workload: Path, work: Path, *only: Path) -> None:
    crowd = Crowd(workload)
    work.mkdir(parents=True, exist_ok=True)
    crowd.write_catalogue(work / "places.csv")
    visits = list(crowd.visits(VISITS, "large", crowd.requests))
    logs = {"table.csv": table, "impressions.ndjson": impressions, "pages.jsonl": pages}
    for name in map(str, only or logs):
        if not (path := work / name).exists():
            _write(path, logs[name](visits))
        places = ["places.csv"] if logs[name] is impressions else []
        cost = measured([sys.executable, "-c", READ, name, *places], work)
        print(f"{name}: {cost['cpu_seconds']} s, {cost['peak_mb']} MB", flush=True)


def _write(path: Path, records: Iterator[Record]) -> None:
    if path.suffix != ".csv":
        write_lines(path, records)
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([first := next(records), first.values()])
        csv.writer(file).writerows(record.values() for record in records)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
