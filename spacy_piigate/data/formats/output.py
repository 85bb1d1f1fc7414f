"""Output functions that several formats share."""

import codecs
import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from ...batching import iter_batches
from ..source import BOM, Source
from . import FileChunks, Row

_MAX_MEMORY_BYTES = 32_000_000


def write_text_chunks(files: FileChunks, stream: IO[bytes]) -> None:
    """Concatenate `files` in the encoding of the first. Each starts on a new line."""
    writer, last_character = None, "\n"
    for source, chunks in files:
        if writer is None:
            writer = codecs.getwriter(source.encoding)(stream)
            writer.write(BOM * source.has_bom)
        writer.write("" if last_character in "\r\n" else "\n")
        last_character = "\n"
        for chunk in filter(None, chunks):
            writer.write(chunk)
            last_character = chunk[-1]


def create_utf8_writer(stream: IO[bytes]) -> codecs.StreamWriter:
    """Return a writer that encodes a lone surrogate as its JSON escape."""
    return codecs.getwriter("utf-8")(stream, "backslashreplace")


class _ArrowPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle an Arrow scalar as an array, since Arrow pickles a scalar as a lossy value."""
        if not hasattr(value, "as_py"):
            return NotImplemented
        import pyarrow

        return operator.getitem, (pyarrow.repeat(value, 1), 0)


@contextmanager
def buffer_rows(
    rows: Iterable[Row], sources: Sequence[Source]
) -> Iterator[tuple[list[str], Callable[[], Iterator[list[Row]]]]]:
    """Yield all column names, and a function that iterates over batches of `rows`.

    A table declares its columns first, but the last row may add one. The buffer overflows to an
    anonymous temporary file.
    """
    with SpooledTemporaryFile(_MAX_MEMORY_BYTES) as buffer:
        names: dict[str, None] = {}
        batch_count = 0
        for batch in iter_batches(rows, 1024, _count_characters, 4_000_000):
            names |= dict.fromkeys(name for row in batch for name in row)
            _ArrowPickler(buffer).dump(batch)
            batch_count += 1

        def read_batches() -> Iterator[list[Row]]:
            buffer.seek(0)
            return (pickle.load(buffer) for _ in range(batch_count))

        source_columns = (name for source in sources for name in source.columns)
        yield list(dict.fromkeys(source_columns) | names), read_batches


def _count_characters(row: Row) -> int:
    return sum(len(value) for value in row.values() if isinstance(value, str))


def to_python_row(row: Row) -> Row:
    """Convert each Arrow scalar in `row` to lists, dicts and, for a time, a lossless string."""
    return {name: _to_python_value(value) for name, value in row.items()}


def _to_python_value(value: Any) -> Any:
    if not hasattr(value, "as_py"):
        return value
    from pyarrow import types

    if value.is_valid and types.is_struct(value.type):
        return to_python_row(value)
    if value.is_valid and types.is_nested(value.type):
        return list(map(_to_python_value, value.values))
    return (value.cast("string") if types.is_temporal(value.type) else value).as_py()
