"""What the generator needs of a catalogue's places."""

import re
from pathlib import Path

import msgspec

from h2ce.errors import InvalidRequestError
from h2ce.files.catalogue import read_catalogue
from h2ce.progress import console

_HOUSE_NUMBER = re.compile(r"(?<!\S)(?!\d+(?:st|nd|rd|th)\b)\S*\d\S*", re.IGNORECASE)
"""A word with a digit, other than the "5th" of "5th Avenue"."""
_UNIT = re.compile(r"\s*(suite|ste|unit|apt|floor)\b", re.IGNORECASE)


class Place(msgspec.Struct, frozen=True):
    name: str = ""
    categories: tuple[str, ...] = ()
    address: str | None = None
    rating: float | None = None
    review_count: int | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The categories as lower-case words, however the catalogue spells them."""
        spelt = (" ".join(label.lower().replace("_", " ").split()) for label in self.categories)
        return tuple(filter(None, spelt))

    @property
    def street(self) -> str:
        return _without_numbers((self.address or "").split(",")[0])

    @property
    def town(self) -> str:
        """Known only for "street, town", since a further part may be a suite as well as a state."""
        parts = (self.address or "").split(",")
        is_town = len(parts) == 2 and self.street and not _UNIT.match(parts[1])
        return _without_numbers(parts[1]) if is_town else ""


def _without_numbers(text: str) -> str:
    return " ".join(_HOUSE_NUMBER.sub("", text).split())


def read_places(path: Path) -> list[Place]:
    """The places that have both a name and a category, since the rules judge by those."""
    given = read_catalogue(path)
    usable = [place for place in msgspec.convert(given, list[Place]) if place.name and place.labels]
    if not usable:
        raise InvalidRequestError(f"{path} has no place with both `name` and `categories`")
    if any("distance_km" in place for place in given):
        console.print(f"{path}: its distances are not used, since each request simulates its own")
    return usable
