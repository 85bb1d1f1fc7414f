"""JSON and JSON Lines. Rewriting preserves every character outside the replaced values."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import isfinite
from typing import Any

from ...errors import GateError
from ...ranges import Range
from ..cells import Cell, Column, Columns, Keys, Part, SharedKeys, splice
from ..record import Record
from ..source import Source
from . import DEFAULT_FORMAT, Row, RowOutput
from .json_reader import DEPTH_ERROR, TOO_LONG, JsonReader, check_depth
from .output import create_utf8_writer, to_python_row, write_text_chunks

_STRING_OR_NUMBER = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[-+.\deE]*+')

# A string or number: its cell if it is examined and, if it is a key, the keys of its object.
_Leaf = tuple[Cell | None, Keys | None]


class _RawFloat(float):
    """A float that retains its source text, since `float` would round 1e400."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


_ROW_DECODER = json.JSONDecoder(parse_float=_RawFloat, strict=False)
# Objects become tuples of pairs, so that a repeated key is kept, and numbers become bytes.
_LOSSLESS_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_float=str.encode, parse_int=str.encode, strict=False
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)

write_chunks = write_text_chunks


def to_json(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, _RawFloat):
        return value.text
    return "null" if isinstance(value, float) and not isfinite(value) else _ENCODER.encode(value)


def write_rows(rows: Iterable[Row], output: RowOutput) -> None:
    writer, lines = create_utf8_writer(output.stream), map(to_json, map(to_python_row, rows))
    if output.format_name == "jsonl":
        for line in lines:
            writer.write(f"{line}\n")
        return
    writer.write("[")
    for index, line in enumerate(lines):
        writer.write(f"{',' if index else ''}\n{line}")
    writer.write("\n]\n")


def iter_rows(source: Source) -> Iterator[tuple[int, Row]]:
    """Yield each object with its line number or, in a JSON file, its 1-based position."""
    with _open_reader(source, _ROW_DECODER) as reader:
        for position, fields in enumerate(_iter_items(reader, source.format.name == "json"), 1):
            reader.take_consumed()
            line = position if source.format.name == "json" else reader.row_line
            if not isinstance(fields, dict):
                location = Record({}, "", source.path, line).location
                raise GateError(
                    f'{location} is not a JSON object. Write rows as {{"text": "..."}}.'
                )
            yield line, fields


def _iter_items(reader: JsonReader, flattens_arrays: bool) -> Iterator[Any]:
    while first_character := reader.peek_row():
        if flattens_arrays and first_character == "[":
            yield from (reader.read_value() for _ in reader.iter_members())
        else:
            yield reader.read_value()


def iter_parts(source: Source, columns: Columns) -> Iterator[Part]:
    """Yield parts. A record is a line of JSON Lines, a top-level array's item, or a value."""
    if source.is_format_detected and source.format.name == "jsonl":
        # A log that starts as JSON Lines may continue with other lines.
        yield from DEFAULT_FORMAT.load_module().iter_parts(source, columns)
        return
    with _open_reader(source, _LOSSLESS_DECODER) as reader:
        item_numbers = count(1)
        while first_character := reader.peek_row():
            for _ in (
                reader.iter_members()
                if first_character == "[" and source.format.name == "json"
                else [None]
            ):
                row = next(item_numbers) if source.format.name == "json" else reader.row_line
                yield from _iter_record_parts(reader, row, columns)
        yield _build_part(reader.take_consumed(), ())


def parse_json_line(line: str, line_number: int, columns: Columns) -> list[Part]:
    """Return the parts of `line`.

    Raise ValueError, before `columns` is updated, unless `line` is exactly one JSON value.
    """
    check_depth(line)
    _LOSSLESS_DECODER.decode(line)
    reader = JsonReader([line], _LOSSLESS_DECODER)
    record = list(_iter_record_parts(reader, line_number, columns))
    reader.peek_row()
    return [*record, _build_part(reader.take_consumed(), ())]


@contextmanager
def _open_reader(source: Source, decoder: json.JSONDecoder) -> Iterator[JsonReader]:
    reader = JsonReader(source.iter_lines(), decoder)
    try:
        yield reader
    except GateError:
        raise
    except (ValueError, RecursionError) as error:
        # The messages of the `json` module do not quote the input.
        cause = str(getattr(error, "msg", error)).removesuffix(" starting at")
        cause = DEPTH_ERROR if isinstance(error, RecursionError) else cause
        line = reader.row_line if source.format.name == "jsonl" else reader.line
        raise GateError(
            f"{source.path}, line {line} is not valid JSON. {cause}. Fix it, or read the file "
            "with --format text."
        ) from None


def _iter_record_parts(reader: JsonReader, row: int, columns: Columns) -> Iterator[Part]:
    previous = None
    for part in _iter_value_parts(reader, (), columns):
        part.row = row
        if previous:
            previous.continues_record = True
            yield previous
        previous = part
    yield from [previous] if previous else ()


def _iter_value_parts(reader: JsonReader, column: Column, columns: Columns) -> Iterator[Part]:
    """Yield the next value as one part or, if it is long, member by member."""
    if (value := reader.read_short_value()) is not TOO_LONG:
        yield _build_part(reader.take_consumed(), _iter_leaves(value, column, columns))
        return
    keys = SharedKeys(set())
    for key in reader.iter_members():
        if key is not None:
            keys.present.add(key)
            yield _build_part(reader.take_consumed(), [(columns.build_key_cell(key, column), keys)])
        yield from _iter_value_parts(reader, column if key is None else (*column, key), columns)


def _iter_leaves(value: Any, column: Column, columns: Columns) -> Iterator[_Leaf]:
    """Yield the leaves of a `value` from `_LOSSLESS_DECODER`, in document order."""
    if isinstance(value, str):
        yield columns.build_cell(value, column), None
    elif isinstance(value, bytes):
        yield columns.build_cell(value.decode(), column, is_number=True), None
    elif isinstance(value, list):
        for item in value:
            yield from _iter_leaves(item, column, columns)
    elif isinstance(value, tuple):
        keys = Keys({key for key, _ in value})
        for key, item in value:
            yield columns.build_key_cell(key, column), keys
            yield from _iter_leaves(item, (*column, key), columns)


def _build_part(raw: str, leaves: Iterable[_Leaf]) -> Part:
    """Build a part from valid JSON `raw`, whose strings and numbers match `leaves` in order."""
    tokens = zip(_STRING_OR_NUMBER.finditer(raw), leaves, strict=True)
    examined = [(cell, keys, token.span()) for token, (cell, keys) in tokens if cell]
    return Part(
        [cell for cell, _, _ in examined], partial(_replace_leaves, raw, examined), len(raw)
    )


def _replace_leaves(
    raw: str, leaves: list[tuple[Cell, Keys | None, Range]], texts: list[str]
) -> str:
    edits = []
    for (cell, keys, (start, end)), text in zip(leaves, texts, strict=True):
        if (new_text := keys.deduplicate(cell.text, text) if keys else text) != cell.text:
            edits.append((start, end, json.dumps(new_text, ensure_ascii="\\u" in raw[start:end])))
    return splice(raw, edits)
