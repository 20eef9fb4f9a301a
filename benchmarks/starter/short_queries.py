"""Draw unlabelled requests as a map's search box and a keyword retriever would make them.

python benchmarks/starter/short_queries.py SCHEMA.tgz CATALOGUES teach|fit REQUESTS CANDIDATES SEED

CATALOGUES is the folder that catalogues.py wrote. Boulder is left out, for testing. The requests to
`fit` on have nouns and places that those to `teach` lack.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import msgspec
from presets import names_of, read_translations, terms_of

Place = dict[str, Any]

SHAPES = {
    "en": "{} near me|best {}|cheap {}|good {}|{} open now|nearest {}|{} nearby|local {}|top {}"
    "|where to buy {}|where can i get {}|{} for kids|{} downtown|affordable {}|{} shop|{} store"
    "|{} place|{} repair|{} service|{} lessons|24 hour {}|i need {}|{} with parking|places for {}"
    "|{} open late|{} on main street|fancy {}|{} and {}|{} with {}|{} for {}|{} {}|{} near {}",
    "es": "{} cerca|mejor {}|{} barato|dónde comprar {}|{} abierto ahora|tienda de {}|{} con {}",
    "fr": "{} près de moi|meilleur {}|{} pas cher|où acheter {}|{} ouvert|bon {}|{} avec {}",
    "de": "{} in der Nähe|bester {}|{} günstig|{} kaufen|{} geöffnet|wo gibt es {}|{} mit {}",
    "it": "{} vicino a me|miglior {}|{} economico|dove comprare {}|{} aperto|{} con {}",
    "pt": "{} perto|melhor {}|{} barato|onde comprar {}|{} aberto agora|loja de {}|{} com {}",
    "nl": "{} in de buurt|beste {}|goedkope {}|{} kopen|{} nu open|leuke {}|{} met {}",
}
OF_PLACES = re.compile("(amenity|craft|healthcare|leisure|office|shop|tourism|club|historic)/")
RETRIEVED_SHARE, PLACES_TO_FIT_ON = 0.4, 1000


class Noun(NamedTuple):
    text: str
    language: str
    keywords: str
    """In English, as categories are."""


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]{3,}", text.lower())


def nouns_in(schema: Path) -> Iterator[Noun]:
    translations = read_translations(schema)
    for language in SHAPES:
        for tag, preset in translations[language].items():
            keywords = f"{tag.partition('/')[2]} {translations['en'].get(tag, {}).get('name', '')}"
            for text in names_of(preset) + terms_of(preset) if OF_PLACES.match(tag) else ():
                yield Noun(text, language, keywords)


class Drawer:
    def __init__(self, nouns: list[Noun], places: list[Place], random: Random) -> None:
        self._places, self._random = places, random
        self._nouns, self._index = defaultdict(list), defaultdict(list)
        for noun in nouns:
            self._nouns[noun.language].append(noun)
        for place in places:
            for word in dict.fromkeys(words(" ".join([place["name"], *place["categories"]]))):
                self._index[word].append(place)

    def request(self, count: int) -> dict[str, Any]:
        random, (query, keywords) = self._random, self._query()
        if count >= len(self._places):
            places = random.sample(self._places, len(self._places))
        else:
            lists = [self._index[word] for word in words(keywords) if word in self._index]
            found = range(round(RETRIEVED_SHARE * count) if lists else 0)
            places = [random.choice(random.choice(lists)) for _ in found]
            places = list(
                map(self._varied, places + random.sample(self._places, count - len(found)))
            )
        usual_km = random.choice([0.7, 1.5, 1.5, 4])
        placed = [
            p | {"distance_km": round(usual_km * random.lognormvariate(0, 0.7), 1)} for p in places
        ]
        return {"query": query, "candidates": placed}

    def _query(self) -> tuple[str, str]:
        random = self._random
        language = random.choice(["en"] * 5 + list(SHAPES))
        noun, other = random.choices(self._nouns[language], k=2)
        if language == "en" and random.random() < 0.3:  # The catalogue's own words.
            place = random.choice(self._places)
            text = random.choice([place["name"], *place["categories"]]).replace("_", " ")
            noun = Noun(text, language, text)
        shape = random.choice(SHAPES[language].split("|")) if random.random() < 0.6 else "{}"
        query = shape.format(noun.text, other.text)
        return query.lower() if random.random() < 0.8 else query, f"{noun.text} {noun.keywords}"

    def _varied(self, place: Place) -> Place:
        """Or a screen would learn these few thousand places by heart."""
        one, other = self._random.choices(self._places, k=2)
        name = place["name"]
        if self._random.random() < 0.5:
            name = " ".join([*one["name"].split()[:1], *name.split()[1:]])
        return place | {"name": name, "address": other["address"]}


def main(schema: str, catalogues: str, part: str, requests: str, count: str, seed: str) -> None:
    def read(name: str) -> list[Place]:
        lines = Path(catalogues, f"{name}.jsonl").read_bytes()
        places = msgspec.json.Decoder().decode_lines(lines)
        return [{key: each[key] for key in ("name", "categories", "address")} for each in places]

    nouns, overture = list(nouns_in(Path(schema))), read("us_sample")
    Random(0).shuffle(overture)
    unseen = {noun.text for noun in nouns[::16]}
    nouns = [noun for noun in nouns if (noun.text in unseen) == (part == "fit")]
    places = overture[:PLACES_TO_FIT_ON]
    if part != "fit":
        places = 4 * overture[PLACES_TO_FIT_ON:] + read("porto") + read("munich")
    drawer = Drawer(nouns, places, Random(int(seed)))
    drawn = (drawer.request(int(count)) for _ in range(int(requests)))
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(drawn))


if __name__ == "__main__":
    main(*sys.argv[1:])
