"""How a file is read: what its user says of its encoding and columns, and what the model reads."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.columns import PLACE_FIELDS, POINT_FIELDS, column_of, hinted_field, key_of
from h2ce.pipeline.formats.schema import Field, Format


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    """For each field, its heading, or nothing to say that no column holds it."""
    encoding: str = "utf-8"
    format: Callable[[], Format] | None = None
    """The model's. It is asked for late, so that a file's worst faults show before it loads."""

    def for_format(self, format: Format) -> Self:
        return replace(self, format=lambda: format)

    @cached_property
    def keys_of_model(self) -> frozenset[str]:
        return self.format().keys if self.format else frozenset()

    def own_field(self, heading: str) -> Field | None:
        """One that the model's format adds to ours. Its column means nothing else."""
        key = key_of(heading) or heading
        return None if key in (*PLACE_FIELDS, "query") else self._own_fields.get(key)

    @cached_property
    def _own_fields(self) -> dict[str, Field]:
        fields = self.format().fields if self.format else ()
        return {key_of(each.key) or each.key: each for each in fields}

    def text_of(self, path: Path) -> str:
        try:
            return path.read_text(self.encoding).removeprefix("\ufeff")
        except UnicodeError:
            raise InvalidRequestError(
                f"{path} is not {self.encoding.upper()} text; name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16"
            ) from None

    def heading_for(self, heading: str) -> str:
        """Its field if it was chosen, nothing if a choice displaces it, or else itself."""
        for name, chosen in self.columns.items():
            if chosen and _alike(chosen, heading):
                return name
        is_displaced = any(
            self._fields_of(heading) & self._fields_of(name) for name in self.columns
        )
        return "" if is_displaced else heading

    def renamed(self, row: dict[str, Any]) -> dict[str, Any]:
        if not self.columns:
            return row
        return {name: cell for heading, cell in row.items() if (name := self.heading_for(heading))}

    def check_found(self, path: Path, headings: Iterable[str]) -> None:
        """`headings` are the file's own. A misspelt choice must not pass for an empty column."""
        found: Collection[str] = dict.fromkeys(headings if self.columns else ())
        for chosen in filter(None, self.columns.values()):
            if not any(_alike(chosen, heading) for heading in found):
                shown = ", ".join(filter(None, found))[:300]
                raise InvalidRequestError(f"{path} has no column `{chosen}`; it has {shown}")

    def _fields_of(self, heading: str) -> set[str]:
        if own := self.own_field(heading):
            return {own.key}
        column = column_of(heading)
        name = column.field if column else hinted_field(heading) or heading
        return (
            {"lat", "lon"} if name in POINT_FIELDS else {"categories" if name == "kinds" else name}
        )


AS_IT_IS = Reading()


def _alike(chosen: str, heading: str) -> bool:
    return chosen.strip().casefold() == heading.strip().casefold()
