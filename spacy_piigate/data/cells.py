"""The parts and cells of a file that is being rewritten, and the selection of columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, ClassVar, Literal, NamedTuple

from ..errors import GateError
from .column_names import is_birth_date, is_known_name, mask_name
from .record import build_missing_column_error

# The path of keys to a value. List indexes are omitted. It is empty for text outside any column.
Column = tuple[str, ...]
# The start, the end and the replacement.
Edit = tuple[int, int, str]

CellKind = Literal["text", "html", "xml", "key", "number"]

# Presidio's patterns match no shorter number. Data frames write a whole one as 2125550123.0.
_LONG_NUMBER = re.compile(r"-?\d{6,30}(?:\.0+)?")
# By suffix, the columns whose values a format generates and constrains.
_FORMAT_COLUMNS = {".ipynb": [("cells", "id")]}
_MAX_CACHED_COLUMNS = 10_000
_MAX_LISTED_COLUMNS = 100


class Cell(NamedTuple):
    text: str
    column: Column = ()
    kind: CellKind = "text"
    # The context on each side of a block of plain text.
    before: str = ""
    after: str = ""


@dataclass(slots=True)
class Part:
    """A unit of a file. `build` takes one text per cell; the original texts reproduce the input.

    A record is a row or a plain text file. It consists of one part, of consecutive parts, or of the
    cells with one value in `cell_rows`.
    """

    # The row of a cell that no row uses, such as a category.
    UNUSED: ClassVar[int] = -1

    cells: list[Cell]
    build: Callable[[list[str]], Any]
    size: int
    # A line of a text file, or else the number of an item or a message.
    row: int | None = None
    continues_record: bool = False
    cell_rows: Sequence[int] | None = None
    # In plain text, the character offset of the cell in its file.
    offset: int = 0
    file: str = ""
    # The number of bytes that had been read from the file when this part was produced.
    position: int = 0

    def iter_records(self) -> Iterable[int | None]:
        """Return, for each cell, a key that identifies its record within this part."""
        return self.cell_rows or repeat(None)


class FileEnd(Part):
    """The marker after a file's last part. `error` is set if reading failed."""

    def __init__(self, file: str, error: GateError | None = None) -> None:
        super().__init__([], "".join, 0, file=file)
        self.error = error


def to_valid_unicode(text: str) -> str:
    """Replace each lone surrogate, which spaCy cannot read, with one character."""
    return text.encode(errors="replace").decode()


def splice(text: str, edits: Iterable[Edit]) -> str:
    """Apply `edits`, which must be sorted and must not overlap, to `text`."""
    pieces: list[str] = []
    position = 0
    for start, end, replacement in edits:
        pieces += (text[position:start], replacement)
        position = end
    return "".join([*pieces, text[position:]])


class Keys:
    """The keys of one object. A masked key gets a numeric suffix if it collides with another."""

    def __init__(self, present: set[str]) -> None:
        self.present = present
        self._assigned: set[str] = set()
        self._collision_counts = Counter[str]()

    def deduplicate(self, original: str, masked: str) -> str:
        name = masked
        while name in self._assigned or (name != original and name in self.present):
            self._collision_counts[masked] += 1
            name = f"{masked} {self._collision_counts[masked] + 1}"
        if name != original:
            self._assigned.add(name)
        return name


class SharedKeys(Keys):
    """The keys of an object that spans several parts."""


class ColumnRule(NamedTuple):
    is_examined: bool
    is_kept: bool
    # The option's value, if the user named exactly this column.
    requested_name: str | None
    is_name_examined: bool
    is_birth_date: bool
    label: str


class Columns:
    """Selects the columns to examine. A name such as `a.b` includes all columns nested in it."""

    def __init__(self, selected: Sequence[str] = (), kept: Sequence[str] = ()) -> None:
        self.selected, self.kept = selected, kept
        self.not_examined: dict[str, None] = {}
        # The requested names that no file has matched yet.
        self.missing = [*selected, *kept]
        self._rules: dict[Column, ColumnRule] = {}
        self._seen_columns: dict[str, None] = {}
        self.start_file()

    def start_file(self, suffix: str = "") -> None:
        self._format_columns = _FORMAT_COLUMNS.get(suffix, [])
        self._file_has_text = not self.selected
        self._rules.clear()

    def check_file(self, name: str) -> None:
        if not self._file_has_text and self._rules:
            raise self._build_missing_error(name, self.selected[0])

    def check_missing(self, top_level_only: bool = False) -> None:
        """Raise GateError if a requested column has not been seen.

        With `top_level_only`, ignore nested names: a header declares all columns, but the keys of a
        map may appear later.
        """
        missing = [name for name in self.missing if not (top_level_only and "." in name)]
        if missing and (self._rules if top_level_only else self._seen_columns):
            raise self._build_missing_error("The input", missing[0])

    def _build_missing_error(self, location: str, name: str) -> GateError:
        option = "--text-column" if name in self.selected else "--keep-column"
        return build_missing_column_error(name, self._seen_columns, location, option)

    def build_cell(self, value: str, column: Column, is_number: bool = False) -> Cell | None:
        """Return the cell to examine, or None if the value must be copied unchanged.

        A number in a requested column is read as text.
        """
        rule = self.get_rule(column)
        if not rule.is_examined:
            self.mark_unexamined(column)
            return None
        if not is_number or rule.requested_name:
            return Cell(value, column)
        may_identify = rule.is_birth_date or _LONG_NUMBER.fullmatch(value)
        return Cell(value, column, "number") if may_identify else None

    def build_key_cell(self, name: str, parent: Column) -> Cell | None:
        """Return a cell for `name` if it may be data, as in {"ana@example.org": 3}."""
        return (
            Cell(name, parent, "key") if self.get_rule((*parent, name)).is_name_examined else None
        )

    def mark_unexamined(self, column: Column) -> None:
        if len(self.not_examined) < _MAX_LISTED_COLUMNS:
            self.not_examined[self.get_rule(column).label] = None

    def get_rule(self, column: Column) -> ColumnRule:
        if rule := self._rules.get(column):
            return rule
        if len(self._rules) == _MAX_CACHED_COLUMNS:
            self._rules.clear()
        path = ".".join(key.strip() for key in column).lower()
        name = column[-1].strip() if column else ""
        selected = [
            option for option in self.selected if f"{path}.".startswith(f"{option.lower()}.")
        ]
        kept = [option for option in self.kept if f"{path}.".startswith(f"{option.lower()}.")]
        self.missing = [option for option in self.missing if option not in selected + kept]
        self._file_has_text |= bool(selected)
        if column and len(self._seen_columns) < _MAX_LISTED_COLUMNS:
            self._seen_columns[".".join(column)] = None
        requested_name = next(
            (option for option in selected + kept if option.lower() == path), None
        )
        is_examined = not column or (not kept and bool(selected or not self.selected))
        is_examined &= bool(requested_name) or column not in self._format_columns
        is_name_examined = is_examined and not (requested_name or is_known_name(name))
        label = requested_name or ".".join(map(mask_name, column))
        rule = ColumnRule(
            is_examined, bool(kept), requested_name, is_name_examined, is_birth_date(name), label
        )
        return self._rules.setdefault(column, rule)
