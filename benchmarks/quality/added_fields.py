"""Draw rule-labelled requests whose places have a price level and say whether they are open.

python benchmarks/quality/added_fields.py REQUESTS CANDIDATES CATALOGUE... >FILE

Half ask for one of those, and a place that does not meet the wish then falls below all that do.
The rest are as `h2ce synthesize` draws them, which is what keeps a model's old skills.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.places import read_places
from h2ce.synthesize.rules import LOWEST_RELEVANT_LABEL, label_past_a_bound

Place = dict[str, Any]

WISHES: dict[str, tuple[str, Callable[[Place], bool]]] = {
    "open": ("{} open now|{} that is open|{}, still open|{} not closed", lambda p: p["open_now"]),
    "cheap": (
        "{}, cheap|{} on a budget|{}, low prices|{}, inexpensive",
        lambda p: p["price_level"] < 3,
    ),
    "upscale": (
        "{}, upscale|{}, high end|{}, luxury|{}, expensive",
        lambda p: p["price_level"] > 2,
    ),
}
SPEAKS_OF_THEM = re.compile(
    "(?i)open|abiert|ouvert|abert|offen|geöff|apert|expens|cheap|car[oe]|cher|teuer|günstig|goedkoop|barat|econ"
)


def request(generator: RequestGenerator, size: int, wish: str | None, random: Random) -> Place:
    while True:
        drawn = generator.request(size)
        places = drawn["candidates"]
        for place in places:
            place |= {"price_level": random.randint(1, 4), "open_now": random.random() < 0.5}
        if SPEAKS_OF_THEM.search(drawn["query"]):
            continue
        if wish is None:
            return drawn | {"wish": "none"}
        wordings, meets = WISHES[wish]
        answers = [place for place in places if place["label"] >= LOWEST_RELEVANT_LABEL]
        is_plain = drawn["language"] == "en" and not drawn["pattern"]
        if is_plain and len({meets(place) for place in answers}) == 2:
            for place in answers:
                place["label"] = (
                    place["label"] if meets(place) else label_past_a_bound(place["label"])
                )
            query = random.choice(wordings.split("|")).format(drawn["query"])
            return drawn | {"query": query, "wish": wish}


def main(requests: str, candidates: str, *catalogues: str) -> None:
    random = Random(0)
    generators = [RequestGenerator(read_places(Path(each)), random) for each in catalogues]
    wishes = random.choices([*WISHES, None], [1, 1, 1, len(WISHES)], k=int(requests))
    drawn = (request(random.choice(generators), int(candidates), each, random) for each in wishes)
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(drawn))


if __name__ == "__main__":
    main(*sys.argv[1:])
