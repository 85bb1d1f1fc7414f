"""Writes rows atomically, in the format that the output's suffix selects."""

import gzip
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from ..atomic import write_atomically
from ..errors import GateError
from .formats import (
    FORMATS,
    FORMATS_BY_SUFFIX,
    Format,
    Row,
    RowOutput,
    RowWriterModule,
    describe_row_outputs,
)
from .paths import MARKUP_BY_SUFFIX, STDIN, UNSUPPORTED_SUFFIXES, get_suffix
from .source import Source

_UNWRITABLE_SUFFIXES = {*UNSUPPORTED_SUFFIXES, *MARKUP_BY_SUFFIX, ".yaml", ".yml", ".toml", ".sql"}


def check_output(output: Path | None, inputs: Iterable[Path]) -> None:
    files = (path for path in inputs if path != STDIN)
    if output and output.exists() and any(map(output.samefile, files)):
        raise GateError(f"{output} is one of the inputs. Write to another file.")


@contextmanager
def open_output(output: Path | None) -> Iterator[IO[bytes]]:
    """Yield standard output, or a stream to a file that appears only on success."""
    with ExitStack() as stack:
        if output is None or output == STDIN:
            stream: Any = sys.stdout.buffer
        elif output.is_dir():
            raise GateError(f"{output} is a directory. Name a file for the output.")
        else:
            path = stack.enter_context(write_atomically(output))
            opener: Any = gzip.open if output.suffix.lower() == ".gz" else open
            stream = stack.enter_context(opener(path, "wb"))
        yield stream
        stream.flush()


def get_output_format(output: Path | None) -> Format | None:
    """Return the format that the suffix of `output` selects, if any. Raise if it is unwritable."""
    suffix = get_suffix(output) if output else ""
    format = FORMATS_BY_SUFFIX.get(suffix)
    is_writable = format.writes_rows if format else suffix not in _UNWRITABLE_SUFFIXES
    if not is_writable:
        raise GateError(f"Cannot write a {suffix} file. Name {describe_row_outputs()}.")
    if format:
        format.check_installed()
    return format


def write_rows(
    rows: Iterable[Row],
    output: Path | None,
    sources: Sequence[Source] = (),
    default_format: Format = FORMATS["jsonl"],
    kept_columns: Sequence[str] = (),
) -> None:
    """Write `rows` in the format of `output`. `RowOutput` describes the other parameters."""
    format = get_output_format(output) or default_format
    module = cast(RowWriterModule, format.load_module())
    with open_output(output) as stream:
        module.write_rows(rows, RowOutput(stream, format.name, sources, kept_columns))
