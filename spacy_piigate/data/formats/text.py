"""Plain text. Each part has the text on both sides of it as context."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from ..cells import Cell, Columns, Part
from ..source import Source
from . import Row
from .json import parse_json_line
from .output import write_text_chunks

BLOCK_CHARS = 16_000
# Much longer than a name, an address or their context words.
OVERLAP_CHARS = 300

_MAX_BLOCK_CHARS = 4_000_000
# A block does not end after a line of base64, or a line that ends inside a tag.
_UNFINISHED_LINE = re.compile(r"""(?:[A-Za-z\d+/]{60}|<\w+|=["'][^<>]*["'])\s*$""")
_SENTENCE_END = re.compile(r"[.!?][\"')\]]?\s*$")

# Splits a path around its separators and suffixes.
_PATH_SYNTAX = re.compile(r"((?:\.\w{1,4})*$|[/\\]+)")

write_chunks = write_text_chunks


def _is_group_end(text_rows: str, line: str, size: int) -> bool:
    if text_rows == "sentences":
        return not line.strip() or size > 2000 or bool(_SENTENCE_END.search(line[-20:]))
    if text_rows != "block" or size < BLOCK_CHARS:
        return text_rows == "line"
    return size > _MAX_BLOCK_CHARS or not _UNFINISHED_LINE.search(line[-200:])


def _iter_line_groups(lines: Iterable[str], text_rows: str) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each group. The groups cover `lines`."""
    buffer: list[str] = []
    first_line, size = 1, 0
    for line in lines:
        buffer.append(line)
        size += len(line)
        if _is_group_end(text_rows, line, size):
            yield first_line, "".join(buffer)
            first_line, size, buffer = first_line + len(buffer), 0, []
    if buffer:
        yield first_line, "".join(buffer)


def iter_rows(source: Source) -> Iterator[tuple[int, Row]]:
    """Yield a row per group of lines. Blank rows are skipped only if `text_rows` is "line"."""
    for line, raw in _iter_line_groups(source.iter_lines(), source.text_rows):
        if raw.strip() or source.text_rows != "line":
            yield line, {"file": source.label, "line": line, "text": raw.rstrip("\r\n")}


def iter_parts(source: Source, columns: Columns) -> Iterator[Part]:
    """Yield parts. A line that is one JSON object has columns, as in JSON Lines."""
    if source.is_converted and not source.format.has_columns:
        yield _build_path_part(source)
    items = (
        item
        for line_number, line in enumerate(source.iter_lines(), 1)
        for item in _parse_line(line, line_number, source, columns)
    )
    offset = 0
    for is_prose, group in groupby(items, lambda item: isinstance(item, str)):
        members: Iterator[Any] = group
        for part in _iter_prose(source, members) if is_prose else members:
            part.offset, offset = offset if is_prose else 0, offset + part.size
            part.continues_record |= not source.format.has_columns
            yield part


def _build_path_part(source: Source) -> Part:
    """Return a part for the path, which a conversion writes to each row and may contain a name."""
    pieces = _PATH_SYNTAX.split(source.label)
    cells = [Cell(name, ("file",), "key") for name in pieces[::2]]
    return Part(cells, partial(_set_label, source, pieces), 0)


def _set_label(source: Source, pieces: list[str], texts: list[str]) -> str:
    pieces[::2] = texts
    source.label = "".join(pieces)
    return ""


def _parse_line(
    line: str, line_number: int, source: Source, columns: Columns
) -> Iterable[str | Part]:
    if line.startswith("{") and not source.is_format_explicit and source.text_kind == "text":
        with suppress(ValueError, RecursionError):
            return parse_json_line(line, line_number, columns)
    return [line]


def _iter_prose(source: Source, lines: Iterable[str]) -> Iterator[Part]:
    if source.text_rows != "file":
        yield from (
            _build_part(source, raw) for _, raw in _iter_line_groups(lines, source.text_rows)
        )
        return
    before = block = ""
    for _, after in _iter_line_groups(lines, "block"):
        if block:
            yield _build_part(source, block, before, after[:OVERLAP_CHARS])
        before, block = block[-OVERLAP_CHARS:], after
    yield _build_part(source, block, before)


def _build_part(source: Source, raw: str, before: str = "", after: str = "") -> Part:
    text = raw if after else raw.rstrip("\r\n")
    cell = Cell(text, (), source.text_kind, before, after)
    return Part([cell], partial(_join_with_suffix, raw[len(text) :]), len(raw))


def _join_with_suffix(suffix: str, texts: list[str]) -> str:
    return texts[0] + suffix
