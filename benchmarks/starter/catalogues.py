"""Write the catalogues that the starter is trained on, without the held-out kinds.

python benchmarks/starter/catalogues.py PLACES_FOLDER OUTPUT_FOLDER
"""

import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from random import Random

import msgspec

from h2ce.synthesize.places import Place, read_places
from h2ce.synthesize.wording import KINDS, Kind

HELD_OUT = tomllib.loads(Path(__file__).with_name("held_out.toml").read_text(encoding="utf-8"))
HELD_OUT_KINDS = [Kind.of_entry("held out", *entry) for entry in HELD_OUT["kinds"].items()]
SOURCES = "porto.jsonl", "munich.jsonl", "boulder.parquet", "us_sample.parquet"
INVENTED_OF_A_KIND = 25


def is_held_out(place: Place) -> bool:
    labels = ", ".join(place.labels)
    return any(re.search(rf"\b({kind.categories.pattern})\b", labels) for kind in HELD_OUT_KINDS)


def real_catalogues(folder: Path) -> dict[str, list[Place]]:
    return {
        Path(name).stem: [place for place in read_places(folder / name) if not is_held_out(place)]
        for name in SOURCES
    }


def invented(
    kinds: Sequence[Kind], of_each: int, real: list[Place], random: Random
) -> Iterator[Place]:
    """Places of every kind, since four regions have no airport or beach.

    A word that only one real name has is mostly a proper name, which says nothing of the kind,
    unless it is a compound such as "Rathaus-Apotheke".
    """
    counts = Counter(word for place in real for word in place.name.split())
    nouns = {
        noun.lower() for kind in KINDS for noun in chain(*kind.nouns.values()) if len(noun) > 4
    }
    once = (word for word, count in counts.items() if count == 1 and word.istitle())
    rare = [word for word in once if not any(noun in word.lower() for noun in nouns)]
    for kind in kinds:
        for _ in range(of_each):
            noun = random.choice(random.choice(list(kind.nouns.values()))).title()
            one, other = random.sample(rare, 2)
            name = random.choice([f"{noun} {one}", f"{one} {noun}", f"{one} {other}", one])
            category = random.choice(kind.spellings).replace(" ", "_")
            yield Place(name, (category,), random.choice(real).address)


def main(source: str, output: str) -> None:
    catalogues = real_catalogues(Path(source))
    real = list(chain(*catalogues.values()))
    catalogues["invented"] = list(invented(KINDS, INVENTED_OF_A_KIND, real, Random(0)))
    Path(output).mkdir(parents=True, exist_ok=True)
    for name, places in catalogues.items():
        Path(output, f"{name}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(places))


if __name__ == "__main__":
    main(*sys.argv[1:])
