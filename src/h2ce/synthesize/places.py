"""What the generator needs of a catalogue's places."""

import re
from functools import cached_property
from pathlib import Path

import msgspec

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.catalogue import read_catalogue
from h2ce.data.files.reading import AS_IT_IS, Reading
from h2ce.synthesize.spelling import folded
from h2ce.terminal.progress import console

_NUMBER = re.compile(r"\b\d{4} [A-Z]{2}\b|(?<!\S)(?!\d+(?i:st|nd|rd|th)\b)\S*\d\S*")
"""A Dutch postcode, or any word with a digit other than the "5th" of "5th Avenue"."""
_UNIT = re.compile(r"\s*(suite|ste|unit|apt|flat|floor)\b", re.IGNORECASE)


class Place(msgspec.Struct, frozen=True, dict=True):
    name: str = ""
    categories: tuple[str, ...] = ()
    address: str | None = None
    rating: float | None = None
    review_count: int | None = None
    other_names: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()

    def has_words(self, text: str, unfinished: bool = False) -> bool:
        """In its names and categories. An unfinished last one need only begin a word."""
        *whole, last = folded(text).split() or [text]
        return all(f" {word} " in self._text for word in whole) and (
            f" {last}{' ' * (not unfinished)}" in self._text
        )

    def moved_to(self, town: str) -> "Place":
        line = (self.address or "").partition(",")[0]
        return msgspec.structs.replace(self, address=f"{line}, {town}" if line else town)

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.other_names

    @cached_property
    def _text(self) -> str:
        return f" {' '.join(map(folded, [*self.names, *self.labels]))} "

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The categories as lower-case words, however the catalogue spells them."""
        spelt = (" ".join(label.lower().replace("_", " ").split()) for label in self.categories)
        return tuple(filter(None, spelt))

    @property
    def street(self) -> str:
        return next(iter(self._address_parts), "")

    @property
    def town(self) -> str:
        """Known only for "street, town", since a further part may be a district or a state."""
        parts = self._address_parts
        return parts[1] if len(parts) == 2 and parts[1][0].isupper() else ""

    @property
    def _address_parts(self) -> list[str]:
        """Without house numbers, postcodes and units."""
        parts = (part for part in (self.address or "").split(",") if not _UNIT.match(part))
        return [words for part in parts if (words := " ".join(_NUMBER.sub("", part).split()))]


def read_places(path: Path, reading: Reading = AS_IT_IS) -> list[Place]:
    """The places that have both a name and a category, since the rules judge by those."""
    given = read_catalogue(path, reading=reading)
    usable = [place for place in msgspec.convert(given, list[Place]) if place.name and place.labels]
    if not usable:
        raise InvalidRequestError(f"{path} has no place with both `name` and `categories`")
    if any("distance_km" in place for place in given):
        console.print(f"{path}: its distances are not used, since each request simulates its own")
    return usable
