"""The catalogues that the retriever searches, read from the public data with no help from h2ce."""

import json
import re
import struct
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet

from h2ce.api.geo import haversine_km

TOWNS = {
    "monaco": (43.74, 7.42),
    "baltimore": (39.29, -76.58),
    "heidelberg": (49.41, 8.70),
    "new_york": (40.72, -73.99),
}
_KIND_TAGS = "amenity", "shop", "tourism", "leisure", "office", "craft", "historic", "cuisine"
_FIRST_NAME_TAGS = "brand", "short_name", "alt_name", "name:en", "official_name"
"""A famous place has dozens of translations, and a model reads only its first few other names."""
_ATTRIBUTE_TAGS = {
    "wheelchair": "wheelchair accessible",
    "internet_access": "wifi",
    **{tag: tag.replace("_", " ") for tag in ("outdoor_seating", "drive_through", "dog")},
    **{tag: tag for tag in ("takeaway", "delivery")},
}
_AFFIRMING = "yes", "only", "designated", "wlan"


class Place(NamedTuple):
    town: str
    fields: dict[str, Any]
    """The candidate, as a caller would send it."""
    tags: dict[str, str]
    """OpenStreetMap's own, where the source has them."""

    @property
    def point(self) -> tuple[float, float]:
        return self.fields["lat"], self.fields["lon"]


def town_name(town: str) -> str:
    return town.replace("_", " ").title()


def folded(text: str) -> str:
    """Words without case, accents or punctuation."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(each for each in letters if not unicodedata.combining(each))
    return " ".join(re.findall(r"[^\W_]+", plain))


def four_towns(folder: Path) -> list[Place]:
    monaco, tagged = (
        list(map(json.loads, (folder / name).read_text().splitlines()))
        for name in ("monaco.jsonl", "tagged_test.jsonl")
    )
    return [_place(each) for each in monaco] + [_tagged(each) for each in tagged]


def boulder(folder: Path) -> list[Place]:
    places = []
    for row in pyarrow.parquet.read_table(folder / "boulder.parquet").to_pylist():
        lon, lat = struct.unpack("<dd", row["geometry"][5:])
        taxonomy, address = row["taxonomy"] or {}, (row["addresses"] or [{}])[0]
        categories = [taxonomy.get("primary"), *(taxonomy.get("alternates") or [])]
        fields = {
            "id": row["id"],
            "name": row["names"]["primary"],
            "categories": list(filter(None, categories)),
            "address": ", ".join(filter(None, [address.get("freeform"), address.get("locality")])),
        }
        places.append(Place("boulder", fields | {"lat": lat, "lon": lon}, {}))
    return places


def _tagged(record: dict[str, Any]) -> Place:
    tags = record.pop("tags")
    kinds = [each.strip(" _") for key in _KIND_TAGS for each in re.split("[;,]", tags.get(key, ""))]
    street = " ".join(tags[key] for key in ("addr:housenumber", "addr:street") if key in tags)
    categories = [each for each in dict.fromkeys(kinds) if each not in ("", "yes")]
    fields = record | {"name": tags["name"], "categories": categories, "address": street}
    lists = {"other_names": _other_names(tags), "attributes": _attributes(tags)}
    return _place(fields | {key: own for key, own in lists.items() if own})._replace(tags=tags)


def _other_names(tags: dict[str, str]) -> list[str]:
    keys = [*_FIRST_NAME_TAGS, *(key for key in tags if "name" in key)]
    names = (name.strip() for key in keys for name in tags.get(key, "").split(";"))
    return [name for name in dict.fromkeys(names) if name not in ("", tags["name"])]


def _attributes(tags: dict[str, str]) -> list[str]:
    diets = {key: key[5:].replace("_", " ") for key in tags if key.startswith("diet:")}
    return [
        words for key, words in (diets | _ATTRIBUTE_TAGS).items() if tags.get(key) in _AFFIRMING
    ]


def _place(fields: dict[str, Any]) -> Place:
    """Every address ends in its town, as a geocoder would write it."""
    town = min(TOWNS, key=lambda each: haversine_km(TOWNS[each], (fields["lat"], fields["lon"])))
    parts = (fields["address"] or "").removesuffix(town_name(town)).strip(", "), town_name(town)
    return Place(town, fields | {"address": ", ".join(filter(None, parts))}, {})
