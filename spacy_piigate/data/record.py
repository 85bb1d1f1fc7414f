"""One row of a user's file."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import GateError
from .column_names import mask_name
from .formats import DEFAULT_FORMAT, FORMATS_BY_SUFFIX


@dataclass(slots=True)
class Record:
    fields: dict[str, Any]
    text_column: str
    source: Path
    line: int

    @property
    def text(self) -> str:
        value = self.fields[self.text_column]
        return "" if value is None else str(value)

    @property
    def location(self) -> str:
        unit = FORMATS_BY_SUFFIX.get(self.source.suffix, DEFAULT_FORMAT).row_unit
        return f"{self.source}, {unit} {self.line}"

    def has(self, column: str) -> bool:
        return self._locate_column(column) is not None

    def get(self, column: str) -> Any:
        """Return the value of `column`, ignoring letter case.

        `a.b` is the key `b` in column `a`.
        """
        if (location := self._locate_column(column)) is None:
            raise build_missing_column_error(column, self.fields, self.location)
        return location[0][location[1]]

    def get_list(self, column: str) -> list[Any] | None:
        """Return the list in `column`, parsing it if it is JSON or a Python literal."""
        value = self.get(column)
        if isinstance(value, str) and value.strip():
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, RecursionError, TypeError):
                    value = parse(value)
                    break
        if value is None or isinstance(value, list):
            return value
        if str(value).strip():
            raise GateError(f"{self.location}: the column {column!r} must hold a list.")
        return None

    def _locate_column(self, column: str) -> tuple[dict[str, Any], str] | None:
        fields: Any = self.fields
        outer, dot, inner = column.partition(".")
        if (key := find_column(column, fields)) is None and dot:
            fields = fields.get(find_column(outer, fields))
            key = find_column(inner, fields) if isinstance(fields, dict) else None
        return None if key is None else (fields, key)


def find_column(column: str, names: Iterable[str]) -> str | None:
    if column in names:
        return column
    return next((name for name in names if name.strip().lower() == column.lower()), None)


def build_missing_column_error(
    column: str, names: Iterable[str], location: str, option: str = "its option"
) -> GateError:
    masked_names = ", ".join(map(mask_name, islice(names, 40)))
    return GateError(
        f"{location} has no column {column!r}. Its columns are: {masked_names or 'none'}. "
        f"Rename the right one, or name it with {option}."
    )
