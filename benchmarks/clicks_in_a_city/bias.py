"""How closely the position bias is recovered from simulated users who are spread over a town.

python benchmarks/clicks_in_a_city/bias.py WORKLOAD WORK

Each log has 4,000 pages of 40 queries. In one kind a tenth of the pages are shuffled. In the other
none is, and results move because the engine leans to places near each user.
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

from crowd import PAGE_SIZE, Crowd, Visit, events, write_lines

from h2ce.api.geo import haversine_km
from h2ce.data.files.labels import read_labelled
from h2ce.data.files.reading import Reading

PAGES, QUERIES, SEEDS = 4000, 40, 3
KINDS = "kind", "cuisine", "dish", "product"


def leaning_to_near(visits: Iterator[Visit]) -> Iterator[Visit]:
    for query, position, places, chances in visits:
        kms = [haversine_km(position, (p["lat"], p["lon"])) for p in places[: 2 * PAGE_SIZE]]
        costs = [math.log(rank + 3) + math.log(km + 0.1) for rank, km in enumerate(kms)]
        order = sorted(range(len(kms)), key=costs.__getitem__)
        yield Visit(query, position, [places[i] for i in order], [chances[i] for i in order])


def main(workload: Path, work: Path) -> None:
    crowd, reading = Crowd(workload), Reading(places=work / "places.csv")
    work.mkdir(parents=True, exist_ok=True)
    crowd.write_catalogue(work / "places.csv")
    of_kinds = {each["query"]: each for each in crowd.requests if each["kind"] in KINDS}
    for shuffled, true_bias in ((share, bias) for share in (0.1, 0) for bias in (0.5, 1, 1.5)):
        found = []
        for seed in map(str, range(SEEDS)):
            visits = crowd.visits(PAGES, seed, Random(seed).sample([*of_kinds.values()], QUERIES))
            log = events(leaning_to_near(visits), true_bias, seed, shuffled)
            bias = read_labelled(write_lines(work / "log.ndjson", log), None, reading).bias
            found.append(bias and f"{bias.exponent} ({bias.basis.partition(' from')[0]})")
        print(f"{shuffled:.0%} shuffled, true bias {true_bias}:", *found, flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
