"""Rewrites files with new texts in their cells, and no other change."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from ..errors import GateError
from .cells import Columns, FileEnd, Part
from .formats import FileChunks, Format
from .paths import STDIN, get_suffix
from .source import Source
from .writer import get_output_format, open_output, write_rows

MaskedParts = Iterator[tuple[Part, list[str]]]
# Yields each part in order, with a new text for each of its cells.
Transform = Callable[[Iterable[Part]], MaskedParts]

_MAX_PREFETCH_CHARS = 5_000_000


class Rewriter:
    """Writes `sources` to one `output`, which it checks before any work.

    `on_file_end` is called with True after the last part of each source.
    """

    def __init__(self, sources: list[Source], output: Path | None, columns: Columns) -> None:
        self._sources, self._columns = sources, columns
        self._output = None if output == STDIN else output
        self._conversion = _select_conversion(sources, self._output)
        for source in sources:
            source.is_converted = self._conversion is not None

    def run(self, transform: Transform, on_file_end: Callable[[bool], object] = bool) -> None:
        masked = transform(self._prefetch(self._iter_parts()))

        def iter_files() -> FileChunks:
            for source in self._sources:
                yield source, iter_file_chunks(masked)
                on_file_end(True)

        if self._conversion:
            self._convert(iter_files(), self._conversion)
        else:
            with open_output(self._output) as stream:
                write_files(iter_files(), stream)

    def _convert(self, files: FileChunks, format: Format) -> None:
        """Write `files` as rows in `format`. The temporary copies contain only rewritten text."""
        with TemporaryDirectory(prefix="piigate.") as directory:
            copies: list[Source] = []
            for original, chunks in files:
                path = Path(directory, str(len(copies)))
                with path.open("wb") as stream:
                    write_files([(original, chunks)], stream)
                copies.append(source := copy.copy(original))
                source.file, source.text_rows = path, source.text_rows.replace("file", "sentences")
            rows = (row for s in copies for _, row in s.format.load_module().iter_rows(s))
            write_rows(rows, self._output, copies, format, self._columns.kept)

    def _iter_parts(self) -> Iterator[Part]:
        """Yield the parts of all sources as one stream, so that small files share batches."""
        for source in self._sources:
            is_last = source is self._sources[-1]
            for part in iter_source_parts(source, self._columns):
                if is_last and isinstance(part, FileEnd):
                    self._columns.check_missing()
                elif is_last and source.format.has_schema:
                    self._columns.check_missing(top_level_only=True)
                yield part

    def _prefetch(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Read ahead until every requested column is found, up to `_MAX_PREFETCH_CHARS`.

        Otherwise a misspelt column would send unexamined rows to standard output before the error.
        """
        buffer, size = [], 0
        for part in parts:
            buffer.append(part)
            size += part.size
            if not self._columns.missing or size > _MAX_PREFETCH_CHARS:
                break
        return chain(buffer, parts)


def iter_source_parts(source: Source, columns: Columns) -> Iterator[Part]:
    """Yield the parts of `source`, and then a `FileEnd`."""
    columns.start_file(get_suffix(source.path))
    file = str(source.path)
    for part in source.format.load_module().iter_parts(source, columns):
        part.file, part.position = file, source.get_position()
        yield part
    if source.format.has_columns:
        columns.check_file(file)
    yield FileEnd(file)


def iter_file_chunks(masked: MaskedParts) -> Iterator[Any]:
    """Build the parts of the next file in `masked`. Raise the error that ended it, if any."""
    for part, texts in masked:
        if isinstance(part, FileEnd):
            if part.error:
                raise part.error
            return
        yield part.build(texts)


def _select_conversion(sources: Sequence[Source], output: Path | None) -> Format | None:
    """Return the format to write rows in, or None if `sources` need no conversion."""
    names = {source.format.name for source in sources}
    suffix = output and get_suffix(output)
    has_same_suffix = all(suffix == get_suffix(source.path) for source in sources)
    requested = None if has_same_suffix and len(names) == 1 else get_output_format(output)
    format = requested or sources[0].format
    can_concatenate = len(sources) == 1 or format.is_concatenable
    if not requested and (len(names) > 1 or not (can_concatenate or format.writes_rows)):
        raise GateError(
            f"These inputs ({', '.join(sorted(names))}) cannot be joined in one file. Give -o a "
            "new directory to mirror a directory into, or a .jsonl file to convert them."
        )
    if format.requires_suffix and output and output.suffix and not (requested or has_same_suffix):
        raise GateError(
            f"{format.name.title()} cannot be written as {output.suffix}. Name a "
            f"{format.suffixes[0]} file."
        )
    return None if names == {format.name} and can_concatenate else format


def write_files(files: FileChunks, stream: IO[bytes]) -> None:
    """Write `files`, which all have the same format, to `stream`."""
    files = iter(files)
    source, _ = first = next(files)

    def iter_files() -> FileChunks:
        nonlocal source
        for file in chain([first], files):
            source = file[0]
            yield file

    try:
        source.format.load_module().write_chunks(iter_files(), stream)
    except UnicodeEncodeError as error:
        raise GateError(
            f"Cannot encode a replacement in {source.path} as {error.encoding}. Set new_value "
            "to characters that this encoding supports."
        ) from None
