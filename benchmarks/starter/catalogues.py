"""The places that the starter is trained on: real ones, chains, and invented ones of every kind.

python benchmarks/starter/catalogues.py PLACES_FOLDER OUTPUT_FOLDER writes them, without the chains.
"""

import json
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from random import Random

import msgspec
from held_out import is_held_out
from msgspec.structs import replace

from h2ce.synthesize.book import KINDS, Kind, kinds_of
from h2ce.synthesize.places import Place, read_places
from h2ce.synthesize.spelling import as_a_sign

SOURCES = (
    "porto.jsonl",
    "munich.jsonl",
    "tagged_train.jsonl",
    "boulder.parquet",
    "us_sample.parquet",
)
BRANDS_FILE = "package/dist/json/nsi.min.json"
_NAME_TAGS = "brand", "short_name", "alt_name", "name:en", "official_name"
_LINKS = {
    "en": ["of", "at", "on", "of the", "&", "St."],
    "es": ["de", "del", "de la", "El", "La", "San"],
    "fr": ["de", "du", "de la", "des", "Le", "La", "Saint"],
    "pt": ["de", "do", "da", "O", "São"],
    "de": ["am", "zum", "an der", "im", "St."],
    "it": ["di", "del", "della", "Il", "da", "San"],
    "nl": ["De", "Het", "van", "aan de"],
}


def real_catalogues(folder: Path) -> list[list[Place]]:
    return [[p for p in read_places(folder / name) if not is_held_out(p)] for name in SOURCES]


def chains(package: Path) -> list[Place]:
    """From OpenStreetMap's index of brands, the package name-suggestion-index."""
    with tarfile.open(package) as archive:
        file = archive.extractfile(BRANDS_FILE)
        assert file is not None
        index = json.load(file)["nsi"]
    places = {}
    for path in (path for path in index if path.startswith("brands/")):
        for tags in (item["tags"] for item in index[path]["items"] if "name" in item["tags"]):
            others = dict.fromkeys(tags[key] for key in _NAME_TAGS if key in tags)
            categories = path.rpartition("/")[2], *filter(None, tags.get("cuisine", "").split(";"))
            aliases = tuple(each for each in others if each != tags["name"])
            places[tags["name"]] = Place(tags["name"], categories, other_names=aliases)
    return [place for place in places.values() if not is_held_out(place)]


def invented(
    kinds: Sequence[Kind], real: list[Place], brands: list[Place], random: Random
) -> Iterator[Place]:
    """Since a few towns have no airport or beach, and a model would learn their names by heart.

    A word that only one name has is mostly a proper name, which says nothing of the kind, unless
    it is a compound such as "Rathaus-Apotheke".
    """
    counts = Counter(word for place in real + brands for word in place.name.split())
    endings = tuple({n.lower() for k in KINDS for n in chain(*k.nouns.values()) if len(n) > 4})
    once = (word for word, count in counts.items() if count == 1 and word.istitle())
    rare = [w for w in once if max(w) < "ɐ" and not w.lower().endswith(endings)]
    usual = Counter(own[0].name for p in real if (own := kinds_of(p.labels[0])))
    for kind in kinds:
        for _ in range((12 if kind in KINDS else 3) + usual[kind.name] // 6):
            language = random.choice(["en", "en", *kind.nouns])
            noun, (one, other) = random.choice(kind.nouns[language]), random.sample(rare, 2)
            link = random.choice(_LINKS[language])
            names = [one, f"{one} {other}", f"{link.title()} {one}", f"{noun.title()} {link} {one}"]
            names += [as_a_sign(noun, each, random) for each in (one, one, f"{one} {other}")]
            yield Place(random.choice(names), _labels(kind, random), random.choice(real).address)
    for brand in random.sample(brands, min(len(brands), 4000)):
        yield replace(brand, address=random.choice(real).address)


def _labels(kind: Kind, random: Random) -> tuple[str, ...]:
    """OpenStreetMap gives a cuisine after the kind of house."""
    label = random.choice(kind.spellings)
    if kind.family != "eating" or kind.name in ("restaurant", "fast food") or random.random() < 0.4:
        return (label.replace(" ", "_"),)
    cuisine = label.removesuffix(" restaurant").replace(" ", "_")
    return random.choice(["restaurant", "restaurant", "fast_food"]), cuisine


def main(source: Path, output: Path) -> None:
    real = real_catalogues(source)
    more = list(invented(KINDS, list(chain(*real)), [], Random(0)))
    output.mkdir(parents=True, exist_ok=True)
    for name, places in zip([*SOURCES, "invented"], [*real, more], strict=True):
        (output / name).with_suffix(".jsonl").write_bytes(
            msgspec.json.Encoder().encode_lines(places)
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
