"""How a file is read: what its user says of its encoding and columns, and what the model reads."""

import gzip
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.columns import POINT_FIELDS, column_of, flags_for, hinted_field
from h2ce.fields.place import GROUP_OF, PLACE_KINDS, PlaceReader
from h2ce.pipeline.formats.schema import Format
from h2ce.storage.versioned import sha256_of
from h2ce.terminal.tables import printable

INSPECT = " (`h2ce inspect FILE` shows how each column is read)"
LIST_CHOICE = "places"
"""As the FIELD of a choice, it picks one of a file's lists or sheets."""
_KINDS_OF_EVENT = {"click_action": "click", "impression_action": "impression"}
"""As the FIELD of a choice, each names an event's action."""


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    """For each field, its heading, or nothing to say that no column holds it."""
    encoding: str = "utf-8"
    format: Callable[[], Format] | None = None
    """The model's. It is asked for late, so that a file's worst faults show before it loads."""
    places: Path | None = None
    """A catalogue, which gives the ids in a file of requests their fields."""

    def for_format(self, format: Format) -> Self:
        return replace(self, format=lambda: format)

    @cached_property
    def keys_of_model(self) -> frozenset[str]:
        return self.format().keys if self.format else frozenset()

    def reader(self, more_fields: Collection[str] = ()) -> PlaceReader:
        """It reads all of a place's fields, since a table of results shows them too."""
        fields = *PLACE_KINDS, "id", "boost", *more_fields
        return self.format().reader(fields) if self.format else PlaceReader(fields)

    @property
    def fingerprint(self) -> object:
        """All besides a file's bytes and the format that decides what is read from it."""
        return self.columns, self.encoding, self.places and sha256_of(self.places)

    def lines_of(self, path: Path) -> Iterator[str]:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        try:
            with opener(path, "rt", encoding=self.encoding) as file:
                yield str(file.readline()).removeprefix("\ufeff")
                yield from map(str, file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidRequestError(f"{path} is not whole gzip: {error}") from None
        except UnicodeError:
            raise InvalidRequestError(
                f"{path} is not {self.encoding.upper()} text; name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16"
            ) from None

    @cached_property
    def heading_for(self) -> Callable[[str], str]:
        """Its field if it was chosen, nothing if a choice displaces it, or else itself."""
        if not self.columns:
            return str
        reader = self.reader()

        def fields_of(heading: str) -> set[str]:
            column = reader.column(heading) or column_of(heading)
            name = column.field.rstrip("?") if column else hinted_field(heading) or heading
            return {"lat", "lon"} if name in POINT_FIELDS else {GROUP_OF.get(name, name)}

        @cache
        def heading_for(heading: str) -> str:
            for name, chosen in self._chosen_headings.items():
                if is_alike(chosen, heading):
                    return name
            return "" if any(fields_of(heading) & fields_of(n) for n in self.columns) else heading

        return heading_for

    def renamed(self, row: dict[str, Any]) -> dict[str, Any]:
        if not self.columns:
            return row
        return {name: cell for heading, cell in row.items() if (name := self.heading_for(heading))}

    @property
    def chosen_list(self) -> str | None:
        return self.columns.get(LIST_CHOICE)

    @property
    def _chosen_headings(self) -> dict[str, str]:
        no_columns = LIST_CHOICE, *_KINDS_OF_EVENT
        return {field: h for field, h in self.columns.items() if h and field not in no_columns}

    @property
    def chosen_actions(self) -> tuple[tuple[str, str], ...]:
        """Each after its kind of event."""
        kinds = _KINDS_OF_EVENT.items()
        return tuple((kind, self.columns[key]) for key, kind in kinds if key in self.columns)

    def one_of(self, where: str | Path, lists: Collection[str]) -> str:
        """The list or sheet that holds the places. Where several might, the user must choose."""
        if (chosen := self.chosen_list) in lists or (len(lists) == 1 and not chosen):
            return chosen or next(iter(lists))
        flags = " or ".join(flags_for(name, LIST_CHOICE) for name in [*lists][:5])
        raise InvalidRequestError(printable(f"{where}: say where the places are, with {flags}"))

    def check_found(self, path: Path, headings: Iterable[str]) -> None:
        """`headings` are the file's own. A misspelt choice must not pass for an empty column."""
        found: Collection[str] = dict.fromkeys(headings if self.columns else ())
        for chosen in self._chosen_headings.values():
            if not any(is_alike(chosen, each) for each in found):
                shown = ", ".join(filter(None, found))[:300]
                raise InvalidRequestError(
                    printable(f"{path} has no column `{chosen}`; it has {shown}{INSPECT}")
                )


AS_IT_IS = Reading()


def suffix_of(path: Path) -> str:
    """Of the file inside, if it is gzip."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_alike(chosen: str, heading: str) -> bool:
    return chosen.strip().casefold() == heading.strip().casefold()
