"""Simulated users of the retrieved workload's final half, and a search engine's log of them.

Their taste is not the one that `starter` was taught, which weighs distance and rating alike for
every kind of place. On an outing they choose popular, well-rated places that are no chain, and
ignore the distance. On an errand they choose the nearest, and ignore the rating.
"""

import csv
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from h2ce.api.geo import LatLon, haversine_km

PAGE_SIZE, SHARE_SHUFFLED, STRAY_CLICKS = 10, 0.1, 0.02
OUTINGS = {"restaurant", "bar", "cafe", "pub", "fast_food", "ice_cream", "nightclub", "hotel"}
OUTINGS |= {"museum", "gallery", "theatre", "cinema", "attraction", "park"}
_TIED_TO_ONE_SPOT = "nearest", "near_me"
"""Which places are right for these depends on where the workload's own user stood."""
_SPREAD_DEGREES, _OUT_OF_TOWN_KM, _BRANCHES_OF_A_CHAIN = 0.004, 100, 3
_COLUMNS = "id", "name", "categories", "address", "lat", "lon", "rating", "review_count"

Record = dict[str, Any]


class Visit(NamedTuple):
    query: str
    position: LatLon
    places: list[Record]
    """All that the retriever returned, in its order."""
    chances: list[float]
    """Of a click on each, once the user looks at it."""


class Crowd:
    def __init__(self, workload: Path) -> None:
        lines = (workload / "final.jsonl").read_text().splitlines()
        self.requests = [r for r in map(json.loads, lines) if r["kind"] not in _TIED_TO_ONE_SPOT]
        found = {each["id"]: each for request in self.requests for each in request["candidates"]}
        self.places = {key: _with_a_rating(place) for key, place in found.items()}
        self._branches = Counter(place["name"] for place in self.places.values())

    def visits(self, count: int, seed: str, requests: list[Record]) -> Iterator[Visit]:
        """Each user stands at a spot of their own, some hundred metres from the workload's."""
        random = Random(seed)
        for _ in range(count):
            request = random.choice(requests)
            lat, lon = (
                random.gauss(request["position"][k], _SPREAD_DEGREES) for k in ("lat", "lon")
            )
            position = round(lat, 5), round(lon, 5)
            places = [self.places[each["id"]] for each in request["candidates"]]
            chances = [
                self._liking(place, position) if given["label"] else STRAY_CLICKS
                for place, given in zip(places, request["candidates"], strict=True)
            ]
            yield Visit(request["query"], position, places, chances)

    def write_catalogue(self, path: Path) -> None:
        with path.open("w", newline="", encoding="utf-8") as file:
            table = csv.DictWriter(file, _COLUMNS)
            table.writeheader()
            table.writerows(
                p | {"categories": ";".join(p["categories"])} for p in self.places.values()
            )

    def _liking(self, place: Record, position: LatLon) -> float:
        if OUTINGS.intersection(place["categories"]):
            logit = 1.5 * (place["rating"] - 4.1) + math.log(place["review_count"]) - 4
            logit -= 2 * (self._branches[place["name"]] >= _BRANCHES_OF_A_CHAIN)
        else:
            km = haversine_km(position, (place["lat"], place["lon"]))
            logit = 0 if km > _OUT_OF_TOWN_KM else -1.5 * math.log(km + 0.05)
        return STRAY_CLICKS + (1 - STRAY_CLICKS) / (1 + math.exp(-logit))


def is_never_logged(request: Record) -> bool:
    """A fifth of the queries are kept out of the training logs."""
    return zlib.crc32(f"new {request['query']}".encode()) % 5 == 0


def events(
    visits: Iterable[Visit], bias: float, seed: str, share_shuffled: float = SHARE_SHUFFLED
) -> Iterator[Record]:
    """As OpenSearch's UBI has them: a record for each search, and an event for each click."""
    random = Random(f"clicks {seed}")
    for number, (query, (lat, lon), places, chances) in enumerate(visits):
        shown = list(range(min(PAGE_SIZE, len(places))))
        if is_shuffled := random.random() < share_shuffled:
            random.shuffle(shown)
        yield (search := {"query_id": f"{seed}-{number}"}) | {
            "user_query": query,
            "query_attributes": {"user_lat": lat, "user_lon": lon, "shuffled": is_shuffled},
            "query_response_hit_ids": [places[index]["id"] for index in shown],
        }
        for rank, index in enumerate(shown, 1):
            if random.random() < rank**-bias * chances[index]:
                about = {
                    "object": {"object_id": places[index]["id"]},
                    "position": {"ordinal": rank},
                }
                yield search | {"action_name": "click", "event_attributes": about}


def write_lines(path: Path, records: Iterable[Record]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def _with_a_rating(place: Record) -> Record:
    random = Random(place["id"])
    rating = round(min(5, max(1, random.gauss(4.1, 0.5))), 1)
    simulated = {"rating": rating, "review_count": math.ceil(random.lognormvariate(4, 1.3))}
    return {key: (place | simulated)[key] for key in _COLUMNS}
