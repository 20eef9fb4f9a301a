"""The fields that a model's format adds to a place's, read alike from every kind of file."""

from collections.abc import Iterable, Mapping
from typing import Any

from h2ce.api.errors import InvalidRequestError
from h2ce.data.files.reading import Reading
from h2ce.fields.booleans import yes_or_no
from h2ce.fields.cells import OWN_NUMBER, Notation, is_blank, number_in
from h2ce.pipeline.formats.schema import BooleanField, Field, NumberField


class OwnFields:
    def __init__(self, reading: Reading, cells_under: Mapping[str, Iterable[Any]]) -> None:
        found = {heading: reading.own_field(heading) for heading in cells_under}
        self.fields = {heading: field for heading, field in found.items() if field}
        """By heading."""
        self._notations = {
            heading: Notation.of((OWN_NUMBER, cell) for cell in cells_under[heading])
            for heading, field in self.fields.items()
            if isinstance(field, NumberField)
        }

    def __call__(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Under the model's keys. A heading that is the key itself wins over another spelling."""
        values: dict[str, Any] = {}
        for heading, field in self.fields.items():
            if heading in cells and (heading == field.key or values.get(field.key) is None):
                values[field.key] = self._value(heading, field, cells[heading])
        return values

    def _value(self, heading: str, field: Field, cell: Any) -> Any:
        if isinstance(field, BooleanField):
            return yes_or_no(heading, cell)
        if isinstance(field, NumberField):
            try:
                notation = self._notations[heading]
                return None if is_blank(cell) else number_in(cell, OWN_NUMBER, notation)
            except InvalidRequestError as error:
                raise InvalidRequestError(f"`{heading}`: {error}") from None
        return None if cell == "" else cell
