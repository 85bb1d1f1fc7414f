"""Detects the separator and the header of a table from its first rows."""

import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ..column_names import compute_known_ratio, is_known_name
from ..record import find_column

# Spreadsheets do not quote the cells of a single column, so no character may split them.
NO_SEPARATOR = "\0"
MAX_ROW_CHARS = 50_000_000
_HEAD_LINES, _HEAD_CHARS = 60, 1_000_000
_MAX_TITLE_ROWS = 30
_QUOTED = re.compile(r'"[^"]*"?')
_NUMBER_OR_EMAIL = re.compile(r"\W*\d[\d\W]*$|.*\w@\w")

# A private instance of `_csv`, since `field_size_limit` is global to the module.
_spec: Any = importlib.util.find_spec("_csv")
csv = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_ROW_CHARS + _HEAD_CHARS)


class CsvDialect(NamedTuple):
    separator: str
    # Whether spaces may appear between a separator and a quote.
    skips_spaces: bool
    title_line_count: int
    # False where the first row may be data.
    has_header: bool


class _Row(NamedTuple):
    line_index: int
    cells: list[str]
    is_header: bool
    follows_blank_row: bool

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


def peek_lines(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """Return the first lines, and an iterator over all `lines`."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == _HEAD_LINES or (size > _HEAD_CHARS and len(head) > 2):
            break
    return head, chain(head, lines)


def detect_dialect(head: list[str], requested_columns: Sequence[str]) -> CsvDialect:
    """Return the best dialect: one that parses, then has a header, then has uniform rows."""
    best_rank, dialect = (False, False, -2, 0), CsvDialect(NO_SEPARATOR, False, 0, False)
    for separator in (NO_SEPARATOR, *",;\t|"):
        if not (rows := _parse_rows(head, separator, requested_columns)):
            return CsvDialect(separator, False, 0, False)
        header = _find_header(rows, head, separator, requested_columns)
        width = len(header.cells)
        same_width_rows = [row for row in rows if len(row.cells) == width]
        has_header = _is_confident_header(header, requested_columns) or _has_numeric_column(
            header, rows
        )
        # With no header, a row of the table's width is data, however few cells it fills.
        title_line_count = header.line_index if has_header else same_width_rows[0].line_index
        candidate = CsvDialect(
            separator,
            f"{separator} " in _QUOTED.sub("_", head[title_line_count]),
            title_line_count,
            has_header,
        )
        is_uniform, is_split = 2 * len(same_width_rows) > len(rows), width > 1
        is_header = header.is_header and is_split == (separator != NO_SEPARATOR)
        # A malformed table must be rejected, not read as a single column.
        is_clear_table = _contains_column(header.cells, requested_columns) or (
            is_split and is_uniform and len(same_width_rows) > 1
        )
        is_readable = _can_parse(head, candidate) or (has_header and is_clear_table)
        fit_score = (
            len(same_width_rows)
            if is_split and (is_header or is_uniform)
            else -(separator != NO_SEPARATOR)
        )
        if (rank := (is_readable, is_header, fit_score, width)) > best_rank:
            best_rank, dialect = rank, candidate
    return dialect


def create_reader(lines: Iterable[str], dialect: CsvDialect) -> Any:
    return csv.reader(
        lines, delimiter=dialect.separator, skipinitialspace=dialect.skips_spaces, strict=True
    )


def _can_parse(head: list[str], dialect: CsvDialect) -> bool:
    try:
        list(create_reader(head[dialect.title_line_count :], dialect))
    except csv.Error as error:
        # The head of a longer file may end inside a cell.
        is_truncated = len(head) == _HEAD_LINES or sum(map(len, head)) > _HEAD_CHARS
        return is_truncated and "end of data" in str(error)
    return True


def is_table(head: list[str], requested_columns: Sequence[str]) -> bool:
    """Return whether `head` is clearly a table: a header above rows of the same width."""
    separator, skips_spaces, title_line_count, has_header = detect_dialect(head, requested_columns)
    if not has_header or (title_line_count and separator == NO_SEPARATOR):
        return False
    header, *rows = _parse_rows(head[title_line_count:], separator, requested_columns)
    # The head may end inside its last row.
    is_uniform = all(len(row.cells) == len(header.cells) for row in rows[:-1] or rows)
    is_clear_table = (
        is_uniform
        and bool(rows)
        and len(header.cells) > 1
        and not (title_line_count or skips_spaces)
    )
    return is_clear_table or _contains_column(header.cells, requested_columns)


def _parse_rows(head: list[str], separator: str, requested_columns: Sequence[str]) -> list[_Row]:
    lenient_reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, line_index, follows_blank_row = [], 0, False
    for cells in lenient_reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            rows.append(
                _Row(line_index, cells, _is_header(cells, requested_columns), follows_blank_row)
            )
        line_index, follows_blank_row = lenient_reader.line_num, not any(cells)
    return rows


def _contains_column(cells: list[str], requested_columns: Sequence[str]) -> bool:
    return any(find_column(name, cells) for name in requested_columns)


def _is_header(cells: list[str], requested_columns: Sequence[str]) -> bool:
    values = [cell[:200] for cell in cells if cell]
    if _contains_column(cells, requested_columns):
        return True
    if len(cells) == 1:
        return is_known_name(values[0])
    return not any(map(_NUMBER_OR_EMAIL.match, values)) and compute_known_ratio(values) > 1 / 3


def _is_confident_header(row: _Row, requested_columns: Sequence[str]) -> bool:
    """Return whether `row` is clearly a header.

    Over half its names must be in the lexicon, since half of `Maria,Billing question` is too.
    """
    ambiguous_cells = [cell for cell in row.cells if cell and not re.fullmatch("[a-z_]+", cell)]
    is_mostly_known = not ambiguous_cells or compute_known_ratio(ambiguous_cells) > 1 / 2
    return _contains_column(row.cells, requested_columns) or (row.is_header and is_mostly_known)


def _has_numeric_column(header: _Row, rows: list[_Row]) -> bool:
    """Return whether a cell of `header` is above only numbers, which works in any language."""
    data_rows = [row.cells for row in rows if row.line_index > header.line_index]
    columns = zip(header.cells, *data_rows, strict=False)
    numeric = (name and all(map(_NUMBER_OR_EMAIL.match, values)) for name, *values in columns)
    return (
        len(data_rows) > 1 and not any(map(_NUMBER_OR_EMAIL.match, header.cells)) and any(numeric)
    )


def _find_header(
    rows: list[_Row], head: list[str], separator: str, requested_columns: Sequence[str]
) -> _Row:
    """Return the first row that fills the table's width, unless it is a title or data."""
    if separator == NO_SEPARATOR:
        # Any line may be a value, so only a requested name can show that the first is a title.
        matching_rows = (
            row for row in rows[:_MAX_TITLE_ROWS] if _contains_column(row.cells, requested_columns)
        )
        next_row = next(matching_rows, rows[0])
        return rows[0] if rows[0].is_header and not next_row.follows_blank_row else next_row
    width_counts = Counter(
        max(index for index, cell in enumerate(row.cells, 1) if cell) for row in rows
    )
    width = max(width_counts, key=lambda end: (width_counts[end], end))
    rows = [
        row
        for row, next_row in zip(rows[:_MAX_TITLE_ROWS], [*rows[1:], None], strict=False)
        if not (next_row and _is_sentence(row, next_row, head, separator))
    ] or rows
    header_index = next(
        (index for index, row in enumerate(rows) if len(row.cells) >= width < 2 * row.filled_count),
        len(rows) - 1,
    )
    if rows[header_index].is_header:
        return rows[header_index]
    # A header may be narrower than its rows, or have blank names.
    earlier_headers = (row for row in rows[:header_index] if row.is_header)
    narrow_headers = (
        row
        for row in earlier_headers
        if any(row.cells[1:]) or _contains_column(row.cells, requested_columns)
    )
    # Lines such as "Exported,2024-05-01" may be as wide as the table, but a blank row ends them.
    row_after_blank = next(
        (row for row in rows[header_index + 1 : header_index + 8] if row.follows_blank_row), None
    )
    if (
        row_after_blank
        and row_after_blank.is_header
        and not any(map(_NUMBER_OR_EMAIL.match, row_after_blank.cells))
    ):
        return next(narrow_headers, row_after_blank)
    return next(narrow_headers, rows[header_index])


def _is_sentence(row: _Row, next_row: _Row, head: list[str], separator: str) -> bool:
    """Return whether `row` is a title with commas: "Tickets (chat, text, email)"."""
    line = head[row.line_index]
    if separator not in line or line.count(separator) != line.count(f"{separator} "):
        return False
    if any(cell.count("(") != cell.count(")") for cell in row.cells):
        return True
    is_header_below = next_row.is_header and not any(map(_NUMBER_OR_EMAIL.match, next_row.cells))
    return is_header_below and f"{separator} " not in head[next_row.line_index]
