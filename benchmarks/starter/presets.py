"""Draw requests for the kinds of place in OpenStreetMap's editor, in its translators' words.

python benchmarks/starter/presets.py SCHEMA.tgz PLACES_FOLDER REQUESTS CANDIDATES SEED [PART] >FILE

A model soon knows the phrase book's nouns by heart. These are too many for that, so it learns what
to do with a noun that it only half knows. SCHEMA is the package @openstreetmap/id-tagging-schema.
PART is `eighth` for every eighth kind alone, or `rest` for the others.
"""

import json
import re
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from random import Random

import msgspec
from catalogues import HELD_OUT_KINDS, invented, real_catalogues

from h2ce.synthesize.generator import RequestGenerator
from h2ce.synthesize.wording import LANGUAGES, Kind, without_accents

PLACE_TAG = re.compile(
    "(aerialway|aeroway|amenity|attraction|building|club|craft|education|emergency|healthcare"
    "|historic|landuse|leisure|man_made|military|natural|office|playground|shop|tourism|waterway)"
    "/(?!yes$)([a-z_]+)"
)
NEAR_HELD_OUT = (
    "moto|scooter|watch|clock|relo[gj]|uhr|orolog|horlog|diplom|consul|konsul|gambl|gaming"
    "|bookmaker|spring|drinking|water.well|fire|feuerwehr|pomp[ie]|bombe|brandweer|driver|driving"
    "|insur|as+[ei][cg]ur|assur|government|civic|city hall|public.building"
)
"""Parts of words for kinds close to a held-out one. Matching too much only loses a few presets."""
HELD_OUT_NOUNS = [
    without_accents(n) for kind in HELD_OUT_KINDS for n in chain(*kind.nouns.values())
]
HELD_OUT_TEXT = re.compile("|".join([NEAR_HELD_OUT, *map(re.escape, HELD_OUT_NOUNS)]))
TERMS_AS_NOUNS, INVENTED_OF_A_KIND = 2, 8

Translation = dict[str, dict[str, str]]
"""For each tag, such as "shop/bakery", its `name`, and perhaps `aliases` and search `terms`."""


def read_translations(schema: Path) -> dict[str, Translation]:
    translations = {}
    with tarfile.open(schema) as archive:
        for language in LANGUAGES:
            file = archive.extractfile(f"package/dist/translations/{language}.json")
            assert file is not None
            translations[language] = json.load(file)[language]["presets"]["presets"]
    return translations


def names_of(preset: dict[str, str]) -> list[str]:
    """Without what only a mapper needs, such as "(Unspecified Type)"."""
    given = f"{preset.get('name', '')}\n{preset.get('aliases', '')}"
    names = re.split("\n|/", re.sub(r"\(.*?\)", "", given))
    return [name.strip() for name in names if name.strip()]


def terms_of(preset: dict[str, str]) -> list[str]:
    return [term.strip() for term in preset.get("terms", "").split(",") if len(term.strip()) > 3]


def is_held_out(text: str) -> bool:
    return bool(HELD_OUT_TEXT.search(without_accents(text)))


def kinds(translations: dict[str, Translation]) -> Iterator[Kind]:
    uses = Counter(
        (language, text)
        for language, translation in translations.items()
        for preset in translation.values()
        for text in {*map(str.lower, names_of(preset) + terms_of(preset))}
    )
    tags = [tag for tag in map(PLACE_TAG.fullmatch, translations["en"]) if tag]
    values = Counter(tag[2] for tag in tags)
    for tag in tags:
        presets = {language: each.get(tag[0], {}) for language, each in translations.items()}
        names = {language: names_of(preset) for language, preset in presets.items()}
        if not names["en"] or any(map(is_held_out, chain([tag[0]], *names.values()))):
            continue
        # A term that two kinds share would make a right answer a wrong one.
        terms = {
            language: [t for t in terms_of(preset) if uses[language, t] == 1 and not is_held_out(t)]
            for language, preset in presets.items()
        }
        nouns = {each: own + terms[each][:TERMS_AS_NOUNS] for each, own in names.items() if own}
        labels = [re.sub("[^a-z]+", " ", names["en"][0].lower()).strip()]
        if values[tag[2]] == 1:  # "farm" is a shop, a building and a use of land.
            labels.append(tag[2].replace("_", " "))
        yield Kind(re.compile("|".join(labels)), nouns, list(chain(*terms.values())), tag[1])


def main(
    schema: str, source: str, requests: str, candidates: str, seed: str, part: str = "all"
) -> None:
    random, book = Random(int(seed)), list(kinds(read_translations(Path(schema))))
    eighth = book[::8]
    book = {"all": book, "eighth": eighth, "rest": [k for k in book if k not in eighth]}[part]
    real = list(chain(*real_catalogues(Path(source)).values()))
    places = list(invented(book, INVENTED_OF_A_KIND, real, random))
    generator = RequestGenerator(places, random, book)
    drawn = (generator.request(int(candidates)) for _ in range(int(requests)))
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(drawn))


if __name__ == "__main__":
    main(*sys.argv[1:])
