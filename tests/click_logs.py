"""Simulated click logs, whose true position bias is known."""

from random import Random

from h2ce.data.files.reading import Reading
from h2ce.pipeline.formats.schema import Format, TextField

RATINGS = 1.0, 2.0, 3.0, 4.0, 5.0


def reading_of(*keys):
    return Reading().for_format(Format(1, "own", tuple(map(TextField, keys))))


def log(pages, exponent=1.0, noise=0.7, queries=1):
    """The better rated are more relevant, but are shown last."""
    random, requests = Random(0), []
    for number in range(pages):
        shown = sorted(RATINGS, key=lambda stars: random.gauss(stars, noise))
        candidates = [
            {"name": "Sol", "rating": stars, "shown_at": rank}
            | {"clicked": random.random() < rank**-exponent * (0.3 + stars / 8)}
            for rank, stars in enumerate(shown, 1)
        ]
        requests.append({"query": f"bar {number % queries}", "candidates": candidates})
    return requests


def rows_of(pages):
    return [
        {"query_id": number, "query": page["query"]} | place
        for number, page in enumerate(pages)
        for place in page["candidates"]
    ]
