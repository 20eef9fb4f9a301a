"""Read a catalogue of places: our own JSON records, or Overture's Parquet."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from h2ce.errors import InvalidRequestError
from h2ce.json_files import read_records


class Place(msgspec.Struct, frozen=True):
    name: str | None = None
    categories: tuple[str, ...] | str | None = None
    address: str | None = None
    rating: Annotated[float, msgspec.Meta(ge=0, le=5)] | None = None
    review_count: Annotated[int, msgspec.Meta(ge=0)] | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The categories as lower-case words, however the catalogue spells them."""
        given = self.categories.split(",") if isinstance(self.categories, str) else self.categories
        spelt = (" ".join(label.lower().replace("_", " ").split()) for label in given or ())
        return tuple(filter(None, spelt))


def read_catalogue(path: Path) -> list[Place]:
    """The places that have both a name and a category, since the rules judge by those."""
    if path.suffix.lower() == ".parquet":
        places = _read_overture(path)
    elif path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        places = [place for _, place in read_records(path, Place)]
    else:
        raise InvalidRequestError(f"{path}: a catalogue must be .jsonl, .json or Overture .parquet")
    usable = [place for place in places if place.name and place.labels]
    if not usable:
        raise InvalidRequestError(f"{path} has no place with both `name` and `categories`")
    return usable


def _read_overture(path: Path) -> list[Place]:
    import pyarrow
    from pyarrow import parquet

    wanted = ["names", "addresses", "categories", "taxonomy", "basic_category"]
    try:
        table = parquet.ParquetFile(path)
        if "names" not in table.schema_arrow.names:
            raise InvalidRequestError(f"{path} is not Overture Places: it has no `names` column")
        return [_overture_place(row) for row in table.read(wanted).to_pylist()]
    except AttributeError:
        raise InvalidRequestError(f"{path} does not have the columns of Overture Places") from None
    except pyarrow.ArrowInvalid as error:
        raise InvalidRequestError(f"{path}: {error}") from None


def _overture_place(row: dict[str, Any]) -> Place:
    # Overture has renamed these twice: `main` became `primary`, then `categories` `taxonomy`.
    group = row.get("categories") or row.get("taxonomy") or {}
    first = group.get("primary") or group.get("main") or row.get("basic_category")
    others = group.get("alternate") or group.get("alternates") or ()
    address = (row.get("addresses") or [{}])[0]
    return Place(
        name=(row["names"] or {}).get("primary"),
        categories=tuple(filter(None, (first, *others))),
        address=", ".join(filter(None, (address.get("freeform"), address.get("locality")))) or None,
    )
