"""Streams the rows of files in any format."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import GateError
from .paths import resolve_inputs
from .record import Record, build_missing_column_error, find_column
from .source import Source


def read_records(
    sources: Iterable[str | Path],
    *,
    text_column: str | None = None,
    format: str | None = None,
    split: str | None = None,
    text_rows: str = "line",
    encoding: str | None = None,
) -> Iterator[Record]:
    """Yield the rows of `sources`: files, directories, `-` or names of Hub datasets.

    `text_rows` sets the row of a text file: a "line", a run of "sentences", or the whole "file".
    """
    requested_columns = [text_column] if text_column else []
    for path, default_columns in resolve_inputs(sources, split):
        source = Source(path, format, encoding, requested_columns, text_rows=text_rows)
        source.default_columns = default_columns
        yield from iter_source_records(source)


def iter_source_records(source: Source) -> Iterator[Record]:
    candidates = source.requested_columns or source.default_columns
    candidates = source.requested_columns = candidates if source.format.has_columns else ["text"]
    for line, fields in source.format.load_module().iter_rows(source):
        record = Record(fields, "", source.path, line)
        column = next(filter(None, (find_column(name, fields) for name in candidates)), None)
        if column is None:
            raise build_missing_column_error(
                candidates[0], fields, record.location, "--text-column"
            )
        if isinstance(fields[column], list | dict | bytes):
            raise GateError(
                f"{record.location}: {column!r} does not hold text. Choose another --text-column."
            )
        record.text_column = column
        yield record
