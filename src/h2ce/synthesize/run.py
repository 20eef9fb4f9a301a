"""Write a file of rule-labelled requests."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.storage.publishing import published
from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.places import read_places
from h2ce.terminal.progress import console


def synthesize(
    catalogues: Sequence[Path],
    output: Path,
    requests: int,
    candidates: int,
    seed: int,
    reading: Reading = AS_IT_IS,
) -> int:
    """Return how many places the requests were drawn from."""
    if output.exists():
        raise InvalidRequestError(f"{output} already exists; name a new file")
    random = Random(seed)
    generators, sizes = [], []
    for path in catalogues:
        places = read_places(path, reading)
        try:
            generators.append(RequestGenerator(places, random))
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{path}: {error}") from None
        sizes.append(len(places))
        rated = sum(place.rating is not None for place in places)
        used = "which are used" if generators[-1].has_ratings else "so all ratings are simulated"
        console.print(f"{path}: {len(places):,} usable places; {rated:,} have ratings, {used}")
    drawn = [
        {"id": f"rule-{number}"} | generator.request(candidates)
        for number, generator in enumerate(random.choices(generators, sizes, k=requests))
    ]
    with published(output) as draft:
        draft.write_bytes(msgspec.json.Encoder().encode_lines(drawn))
    return sum(sizes)
