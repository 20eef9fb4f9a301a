"""What a user says of a file, so as not to have to edit it: its encoding, and its columns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.fields.columns import POINT_FIELDS, column_of, hinted_field


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    """For each field, its heading, or nothing to say that no column holds it."""
    encoding: str = "utf-8"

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
        is_displaced = any(_fields_of(heading) & _fields_of(name) for name in self.columns)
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


AS_IT_IS = Reading()


def _alike(chosen: str, heading: str) -> bool:
    return chosen.strip().casefold() == heading.strip().casefold()


def _fields_of(heading: str) -> set[str]:
    column = column_of(heading)
    name = column.field if column else hinted_field(heading) or heading
    return {"lat", "lon"} if name in POINT_FIELDS else {"categories" if name == "kinds" else name}
