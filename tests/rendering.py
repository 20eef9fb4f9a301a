"""What a format makes of each candidate, in a form that `==` can compare."""

import json
from typing import NamedTuple

import yaml

from h2ce.pipeline.formats.render import Renderer
from h2ce.pipeline.formats.schema import load_format
from h2ce.pipeline.request import EncodedRequest

HERE = {"lat": 48.137, "lon": 11.576}
H2CE = load_format("h2ce")
SOL = {"name": "Sol", "categories": ["sushi"], "rating": 4.9, "review_count": 900}
SOL |= {"lat": 48.14, "lon": 11.58}
EMPTY_POINT = "0101000000000000000000F87F000000000000F87F"


class Seen(NamedTuple):
    text: str
    numbers: list
    is_cut: bool


def each_candidate(rendered):
    numbers = [list(map(tuple, each)) for each in rendered.numbers.tolist()]
    return list(map(Seen, rendered.texts, numbers, rendered.is_cut.tolist()))


def rendered(places, format=H2CE, position=HERE):
    return Renderer(format)(EncodedRequest.from_arguments("sushi", places, position))


def seen(*places, **options):
    return each_candidate(rendered(places, **options))


def as_llama_index(metadata, text):
    return "\n".join(f"{key}: {value}" for key, value in metadata.items()) + f"\n\n{text}"


def documents_of(record):
    written = json.dumps(record)
    return [
        *(record, written, {"text": written}, yaml.dump(record, sort_keys=False)),
        *(as_llama_index({"source": "osm"}, written), as_llama_index(record, "Open daily.")),
    ]
