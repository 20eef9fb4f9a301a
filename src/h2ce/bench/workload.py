"""The requests that a benchmark sends: the user's, or invented ones."""

from pathlib import Path
from random import Random
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.data.files.requests import Request, read_requests
from h2ce.pipeline.request import Position

_QUERIES = ["best {} near me", "nearest {}", "{} open late", "cheap {} with a terrace"]
_KINDS = ["cafe", "bar", "pharmacy", "bakery", "sushi_restaurant", "book_store", "hotel", "museum"]
_NAMES = ["Sol", "Linden", "Mar Azul", "Zur Post", "Émile", "Harbour", "De Molen", "Sakura", "Vela"]
_STREETS = ["Rua Nova", "Bergstraße", "Mill Lane", "Via Larga", "Quai Neuf", "Kerkstraat"]
_TOWNS = ["Vila Verde", "Neustadt", "Fairview", "Montalto"]


def read_workload(path: Path | None, reading: Reading = AS_IT_IS) -> list[Request]:
    if path is None:
        return invented_requests()
    if requests := [request for _, request in read_requests(path, reading)]:
        return requests
    raise InvalidRequestError(f"{path} holds no request")


def invented_requests(count: int = 20, candidates: int = 100) -> list[Request]:
    """The same on every machine, and about as long in tokens as real places."""
    random = Random(0)
    return [
        Request(
            random.choice(_QUERIES).format(random.choice(_KINDS).replace("_", " ")),
            [_invented_place(random) for _ in range(candidates)],
            position=Position(48.0, 11.0),
        )
        for _ in range(count)
    ]


def _invented_place(random: Random) -> dict[str, Any]:
    name = " ".join(random.sample(_NAMES, random.randint(1, 3)))
    kinds = random.sample(_KINDS, random.randint(1, 3))
    address = f"{random.choice(_STREETS)} {random.randint(1, 200)}, {random.choice(_TOWNS)}"
    return {
        "name": name,
        "categories": kinds,
        "address": address,
        "lat": random.gauss(48, 0.02),
        "lon": random.gauss(11, 0.03),
        "rating": round(random.uniform(2.5, 5), 1),
        "review_count": int(random.lognormvariate(4, 1.5)),
        "text": f"{name}, {address}: {', '.join(kinds)}",  # For a server in the `text` format.
    }
