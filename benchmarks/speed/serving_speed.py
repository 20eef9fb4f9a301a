"""How fast a server is around its engines, with a model so small that all else shows.

python benchmarks/speed/serving_speed.py WORK_FOLDER CATALOGUE... [--earlier PYTHON]

PYTHON has another release of h2ce. It runs this file too, with its own export, server and client,
and the two take turns. No place is sent twice to one server, so none is in its cache of token ids.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from stopwatch import seconds

from h2ce import Client
from h2ce.bench.server_view import ServerView
from h2ce.data.files.catalogue import read_catalogue
from h2ce.serve.address import Address
from h2ce.serve.supervisor import running_server

Places = list[dict[str, Any]]

QUERY = "best cafe nearby"
KEYS = "id", "name", "categories", "address", "lat", "lon"
SIX_CONTENDERS: dict[str, Any] = {"top_k": 6, "half_matrix": True}


class Trial(NamedTuple):
    places: int
    callers: int
    requests_in_a_turn: int


TRIALS = Trial(100, 1, 10), Trial(1000, 1, 1), Trial(100, 8, 32)


def export_smallest(folder: Path) -> None:
    """Two stages of one layer, 8 wide, on the starter's multilingual tokenizer."""
    from h2ce.export.run import export
    from h2ce.models.checkpoint import Config, load_model
    from h2ce.models.scorer import Scorer
    from h2ce.pipeline.layout import TWO_STAGES

    own = (starter := load_model("starter")).config
    shape = replace(own.encoder, width=8, layers=1, heads=1, feed_forward=32)
    config = Config(own.version, TWO_STAGES, shape, own.max_tokens, own.format, own.preparation)
    channels = len(own.format.channels)
    weights = {stage: Scorer(shape, channels, stage.sides).state_dict() for stage in TWO_STAGES}
    export(replace(starter, config=config, weights=weights), folder)


def distinct_places(catalogues: list[Path]) -> Places:
    """Few real ones have a rating, so each is given one."""
    found = (place for path in catalogues for place in read_catalogue(path))
    by_text, draw = {(p.get("name"), p.get("address")): p for p in found}, random.Random(0)
    return [
        {key: place[key] for key in KEYS if key in place}
        | {"rating": draw.randint(25, 50) / 10, "review_count": draw.randint(1, 2000)}
        for place in draw.sample([*by_text.values()], len(by_text))
    ]


def milliseconds(client: Client, places: Places) -> float:
    position = {key: places[0][key] for key in ("lat", "lon")}
    return 1000 * seconds(partial(client.rerank, QUERY, places, position, **SIX_CONTENDERS))


def send_all(client: Client, callers: int, requests: list[Places]) -> tuple[list[float], float]:
    """Each request's milliseconds, and the requests answered in a second."""
    times, send = list[float](), partial(milliseconds, client)
    with ThreadPoolExecutor(callers) as pool:
        return times, len(requests) / seconds(lambda: times.extend(pool.map(send, requests)))


def take_turns(folder: Path) -> None:
    """Each line of the input is a turn's callers and requests, and is answered with its times."""
    if not folder.exists():
        export_smallest(folder)
    with (
        running_server(folder, address := Address.on_free_ports()),
        Client(address.grpc_url) as client,
        closing(ServerView(address.grpc_url)) as view,
    ):
        for callers, requests in map(json.loads, sys.stdin):
            before = view.counters()
            times, rate = send_all(client, callers, requests)
            steps = {name: each.compute_ms for name, each in view.step_times_since(before).items()}
            print(json.dumps({"ms": times, "rate": rate, "steps": steps}), flush=True)


def turns_of(trial: Trial, places: Places) -> Iterator[list[Places]]:
    requests = [places[first:][: trial.places] for first in range(0, len(places), trial.places)]
    count = trial.requests_in_a_turn
    return (requests[first:][:count] for first in range(0, len(requests) - count, count))


def race(trial: Trial, places: Places, commands: dict[str, list[str]]) -> dict[str, Any]:
    """On new servers. The first turn warms them up."""
    turns: dict[str, list[Any]] = {name: [] for name in commands}
    with ExitStack() as stack:
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        workers = {name: stack.enter_context(start(each)) for name, each in commands.items()}
        for requests in turns_of(trial, places):
            for name, worker in workers.items():
                print(json.dumps([trial.callers, requests]), file=worker.stdin, flush=True)
                turns[name].append(json.loads(next(worker.stdout or iter(""))))
    return {
        name: {
            "requests": len(times := [ms for turn in own for ms in turn["ms"]]),
            "median_ms": round(median(times), 1),
            "requests_a_second": round(median(turn["rate"] for turn in own), 1),
            "mean_ms": {s: round(fmean(t["steps"][s] for t in own), 2) for s in first["steps"]},
        }
        for name, (first, *own) in turns.items()
    }


def main(work: Path, catalogues: list[Path], earlier: str | None) -> None:
    pythons = {"h2ce": sys.executable} | ({"earlier": earlier} if earlier else {})
    commands = {name: [python, __file__, str(work / name)] for name, python in pythons.items()}
    places = distinct_places(catalogues)
    for trial in TRIALS:
        for name, figures in race(trial, places, commands).items():
            print(f"{trial.places} places, {trial.callers} at once, {name}: {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("catalogues", type=Path, nargs="*")
    parser.add_argument("--earlier", metavar="PYTHON")
    options = parser.parse_args()
    main(**vars(options)) if options.catalogues else take_turns(options.work)
