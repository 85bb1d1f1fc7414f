"""CSV and TSV. Rewriting preserves every character outside the replaced cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from ...errors import GateError
from ..cells import Cell, Column, Columns, Edit, Keys, Part, splice
from ..column_names import GeneratedName, is_known_name
from ..record import find_column
from ..source import Source
from . import Row, RowOutput
from .csv_dialect import NO_SEPARATOR, CsvDialect, create_reader, csv, detect_dialect, peek_lines
from .json import to_json
from .output import buffer_rows, create_utf8_writer, to_python_row, write_text_chunks

_REFERENCE = r"\$?[A-Z]{1,3}\$?\d+"
_FORMULA = re.compile(
    rf"""\s*(?:
        =+[^=]
      | [-+@](?: .*?[^\W\d][\w.]{{0,2}}\(             # a call
               | [^|]*\|[^!]*!                        # a command, by DDE
               | .*?!{_REFERENCE}                     # another sheet
               | [-+(]*{_REFERENCE}(?:$|[-+*/^&:)])   # a cell
               | [-+(]*[\d.]+[+*^&][\d(]              # a sum
    ))""",
    re.VERBOSE | re.DOTALL,
)

write_chunks = write_text_chunks


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def write_rows(rows: Iterable[Row], output: RowOutput) -> None:
    delimiter = "\t" if output.format_name == "tsv" else ","
    writer = csv.writer(create_utf8_writer(output.stream), delimiter=delimiter)
    with buffer_rows(rows, output.sources) as (names, read_batches):
        if not names:
            return
        writer.writerow(
            "" if type(name) is GeneratedName else escape_formula(name) for name in names
        )
        unescaped = {find_column(name, names) for name in output.kept_columns}
        for row in map(to_python_row, chain.from_iterable(read_batches())):
            writer.writerow(_format_cell(row.get(name), name not in unescaped) for name in names)


def _format_cell(value: Any, escapes_formula: bool) -> Any:
    if isinstance(value, list | dict):
        return to_json(value)
    return escape_formula(value) if escapes_formula and isinstance(value, str) else value


class _Row(NamedTuple):
    line: int
    raw: str
    cells: list[str]


def _read_table(source: Source) -> tuple[CsvDialect, list[str], Iterator[_Row]]:
    """Return the dialect, the title lines, and the rows from the header onwards."""
    head, lines = peek_lines(source.iter_lines())
    # A converted copy reuses the dialect, since masking may change its first rows.
    dialect = source.dialect = source.dialect or detect_dialect(head, source.requested_columns)
    return (
        dialect,
        list(islice(lines, dialect.title_line_count)),
        _iter_raw_rows(source, lines, dialect),
    )


def _iter_raw_rows(source: Source, lines: Iterator[str], dialect: CsvDialect) -> Iterator[_Row]:
    raw_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for text in lines:
            raw_lines.append(text)
            yield text

    line = dialect.title_line_count + 1
    try:
        for cells in create_reader(record_lines(), dialect):
            yield _Row(line, "".join(raw_lines), cells)
            line += len(raw_lines)
            raw_lines.clear()
    except csv.Error as error:
        raise _build_row_error(source, line, str(error).replace(NO_SEPARATOR, ",")) from None


def _build_row_error(source: Source, line: int, cause: str) -> GateError:
    return GateError(
        f"{source.path}, line {line} is broken: {cause}. Put quotes around any cell that holds a "
        "separator or a quote, and double the quotes inside it."
    )


def _build_no_header_error(source: Source, column: str) -> GateError:
    return GateError(
        f"{source.path} has no column {column!r}, and its first row may not be a header. Add a "
        "header row, or name a column of that row with --text-column."
    )


def iter_rows(source: Source) -> Iterator[tuple[int, Row]]:
    """Yield each non-blank row with its line number."""
    dialect, _, raw_rows = _read_table(source)
    if (first_row := next(raw_rows, None)) is None:
        return
    raw_rows = raw_rows if dialect.has_header else chain([first_row], raw_rows)
    header_names = [name.strip() if dialect.has_header else "" for name in first_row.cells]
    names = [name or GeneratedName(f"column_{index}") for index, name in enumerate(header_names, 1)]
    if len({name.lower() for name in names}) < len(names):
        raise GateError(f"{source.path}, line {first_row.line} names a column twice. Rename one.")
    # Spreadsheets add blank columns on the right, which count only once they hold a value.
    min_cell_count = max((index for index, name in enumerate(header_names, 1) if name), default=0)
    source.columns = names[:min_cell_count]
    for line, _, cells in raw_rows:
        if any(cell.strip() for cell in cells):
            if any(cells[len(names) :]) or len(cells) < min_cell_count:
                cause = f"it has {len(cells)} cells, and the header {len(names)}"
                raise _build_row_error(source, line, cause)
            if not (dialect.has_header or source.is_converted):
                raise _build_no_header_error(
                    source, (source.requested_columns or source.default_columns)[0]
                )
            while any(cells[len(source.columns) :]):
                source.columns.append(names[len(source.columns)])
            yield line, dict(zip(source.columns, cells, strict=False))


def iter_parts(source: Source, columns: Columns) -> Iterator[Part]:
    """Yield a part for the title and for each row.

    In a conversion, `write_rows` escapes formulas, and masked names that collide are numbered.
    """
    dialect, titles, raw_rows = _read_table(source)
    if title := "".join(titles):
        # One text, since a title's commas may be punctuation.
        yield Part([Cell(title)], "".join, len(title), 1)
    if (first_row := next(raw_rows, None)) is None:
        return
    if columns.selected and not dialect.has_header:
        raise _build_no_header_error(source, columns.selected[0])
    names: list[Column] = [
        (name if name and (dialect.has_header or is_known_name(name)) else f"column_{index}",)
        for index, name in enumerate(map(str.strip, first_row.cells), 1)
    ]
    rules = list(map(columns.get_rule, names))
    kept_indexes = {index for index, rule in enumerate(rules) if rule.is_kept}

    def build_part(row: _Row, cells: Sequence[Cell | None]) -> Part:
        def build(texts: list[str]) -> str:
            remaining = iter(texts)
            new_texts = [
                next(remaining) if cell else old_text
                for cell, old_text in zip(cells, row.cells, strict=True)
            ]
            if not source.is_converted:
                new_texts = [
                    text if index in kept_indexes else escape_formula(text)
                    for index, text in enumerate(new_texts)
                ]
            elif row is first_row and dialect.has_header:
                new_texts = list(
                    map(Keys(set(row.cells)).deduplicate, row.cells, new_texts, strict=True)
                )
            return (
                row.raw
                if new_texts == row.cells
                else splice(row.raw, _iter_edits(row, dialect, new_texts))
            )

        return Part(list(filter(None, cells)), build, len(row.raw), row.line)

    # The first row may be data, and so may a header's names.
    header_cells: list[Cell | None] = [Cell(text, (), "key") for text in first_row.cells]
    for index, rule in enumerate(rules):
        if (
            not rule.is_examined
            or rule.requested_name
            or is_known_name(first_row.cells[index].strip())
        ):
            header_cells[index] = None
    yield build_part(first_row, header_cells)
    for row in raw_rows:
        # In a row of another width, any cell may be the one that holds the text.
        has_header_width = len(row.cells) == len(names)
        cells = (
            map(columns.build_cell, row.cells, names, strict=True)
            if has_header_width
            else map(Cell, row.cells)
        )
        yield build_part(row, list(cells))


def _iter_edits(row: _Row, dialect: CsvDialect, texts: list[str]) -> Iterator[Edit]:
    start = 0
    for old_text, new_text in zip(row.cells, texts, strict=True):
        while dialect.skips_spaces and row.raw.startswith(" ", start):
            start += 1
        is_quoted = row.raw.startswith('"', start)
        end = start + len(old_text) + (old_text.count('"') + 2 if is_quoted else 0)
        if new_text != old_text:
            # A row of one empty, unquoted cell would be read as a blank line.
            needs_quotes = new_text[:1] == '"' or any(
                character in new_text for character in f"{dialect.separator}\r\n"
            )
            if is_quoted or needs_quotes or texts == [""]:
                new_text = '"' + new_text.replace('"', '""') + '"'
            yield start, end, new_text
        start = end + 1
