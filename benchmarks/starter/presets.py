"""What OpenStreetMap's editor knows of kinds of place: their names, and the terms that find them.

A model soon knows the phrase book by heart. These words are too many for that, so it learns what to
do with one that it only half knows. They are from the package @openstreetmap/id-tagging-schema.
"""

import json
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from held_out import is_near_held_out

from h2ce.synthesize.book import ANY_LANGUAGE, KINDS, LANGUAGES, NEEDS, Kind, Need, kinds_of

OTHER_LANGUAGES = "ru", "zh-CN", "ja", "ko", "ar", "el", "pl", "tr"
"""Only the names of kinds are taken from these, so that the backbone does not forget them."""
PLACE_TAG = re.compile(
    "(amenity|craft|education|healthcare|historic|leisure|office|shop|tourism)/"
    "(?:(?:restaurant|fast_food|doctors)/)?(?!yes$)([a-z_]+)"
)
MOST_KINDS_OF_A_TERM = 3

Translation = dict[str, dict[str, str]]
"""For each tag, such as "shop/bakery", its `name`, and perhaps `aliases` and search `terms`."""


def read_translations(schema: Path) -> dict[str, Translation]:
    translations = {}
    with tarfile.open(schema) as archive:
        for file in archive:
            folder, _, language = file.name.removesuffix(".json").rpartition("/")
            if folder.endswith("translations") and language in (*LANGUAGES, *OTHER_LANGUAGES):
                text = archive.extractfile(file)
                assert text is not None
                translations[language] = json.load(text)[language]["presets"]["presets"]
    return translations


def kinds_and_needs(translations: dict[str, Translation]) -> tuple[list[Kind], list[Need]]:
    """The kinds that the phrase book lacks, and further words for any kind."""
    new, asked_by = dict[str, Kind](), defaultdict[tuple[str, str], list[str]](list)
    for family, label, presets in _presets(translations):
        names = {language: names_of(preset) for language, preset in presets.items()}
        if known := kinds_of(label) or kinds_of(names["en"][0].lower()):
            kind = known[0]
        else:
            nouns = {key: own for key, own in names.items() if own and key in LANGUAGES}
            kind = new.setdefault(label, Kind(re.compile(label), nouns, family))
        for language, preset in presets.items():
            for text in names[language] + (terms_of(preset) if language in LANGUAGES else []):
                asked_by[language, text.lower()].append(kind.name)
    nouns_in_use = (chain(*kind.nouns.values()) for kind in [*KINDS, *new.values()])
    taken = {text.lower() for text in chain(*nouns_in_use, (need.text for need in NEEDS))}
    needs = [
        Need(text, language if language in LANGUAGES else ANY_LANGUAGE, list(Counter(kinds)), [])
        for (language, text), kinds in asked_by.items()
        if len({*kinds}) <= MOST_KINDS_OF_A_TERM and not (text in taken or is_near_held_out(text))
    ]
    return list(new.values()), needs


def _presets(
    translations: dict[str, Translation],
) -> Iterator[tuple[str, str, dict[str, dict[str, str]]]]:
    """Each with its tag's key, its value as words, and its texts by language."""
    for tag in filter(None, map(PLACE_TAG.fullmatch, translations["en"])):
        presets = {language: own.get(tag[0], {}) for language, own in translations.items()}
        names = chain(*(names_of(own) for key, own in presets.items() if key in LANGUAGES))
        if names_of(presets["en"]) and not any(map(is_near_held_out, [tag[0], *names])):
            yield tag[1], tag[2].replace("_", " "), presets


def names_of(preset: dict[str, str]) -> list[str]:
    """Without what only a mapper needs, such as "(Unspecified Type)"."""
    given = f"{preset.get('name', '')}\n{preset.get('aliases', '')}"
    names = re.split("\n|/", re.sub(r"\(.*?\)", "", given))
    return [name.strip() for name in names if name.strip()]


def terms_of(preset: dict[str, str]) -> list[str]:
    return [term.strip() for term in preset.get("terms", "").split(",") if len(term) > 3]
