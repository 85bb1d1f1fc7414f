"""The protocol of a file format, and the registry of formats.

To add a format, write a module here that implements `FormatModule`, and add a line to `_REGISTRY`.
`piigate --help` imports this file, so each format's module is imported on first use.
"""

from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from ...errors import GateError, require_extra

if TYPE_CHECKING:
    from ..cells import Columns, Part
    from ..source import Source

type Row = dict[str, Any]
# Each source, with the results of `Part.build` for its parts.
type FileChunks = Iterable[tuple[Source, Iterator[Any]]]


class FormatModule(Protocol):
    """The functions of a format's module."""

    def iter_rows(self, source: Source) -> Iterator[tuple[int, Row]]:
        """Yield each row of `source` with its line or row number."""

    def iter_parts(self, source: Source, columns: Columns) -> Iterator[Part]:
        """Yield parts that cover all of `source`, with the cells that `columns` selects."""

    def write_chunks(self, files: FileChunks, stream: IO[bytes]) -> None:
        """Write the built parts to `stream`. Only a concatenable format gets several `files`."""


class RowWriterModule(Protocol):
    """The additional function of a format that sets `writes_rows`."""

    def write_rows(self, rows: Iterable[Row], output: RowOutput) -> None:
        """Write `rows`, which may come from any format, to `output.stream`."""


class RowOutput(NamedTuple):
    stream: IO[bytes]
    format_name: str
    # The inputs of the rows, whose column order and Parquet types a table preserves.
    sources: Sequence[Source]
    # Formulas in these columns are not escaped.
    kept_columns: Sequence[str]


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    module_name: str
    # The module reads bytes with `Source.open`, not decoded lines.
    is_binary: bool = False
    # Several files can be written one after another as one file.
    is_concatenable: bool = False
    # The module also implements `RowWriterModule`, so `-o` can convert to this format.
    writes_rows: bool = False
    # If false, the file has no columns that a user can name, and its rows are read from `text`.
    has_columns: bool = True
    # The first part declares every top-level column.
    has_schema: bool = False
    # An output file must have one of `suffixes`, or none.
    requires_suffix: bool = False
    # What the numbers from `iter_rows` count, for error messages.
    row_unit: str = "line"
    # The package's extra that the module needs, and the dependency that it installs.
    extra: tuple[str, str] | None = None

    def check_installed(self) -> None:
        if self.extra:
            require_extra(*self.extra)

    def load_module(self) -> FormatModule:
        return cast(FormatModule, import_module(f"{__name__}.{self.module_name}"))


_REGISTRY = (
    Format("jsonl", (".jsonl", ".ndjson"), "json", writes_rows=True, is_concatenable=True),
    Format("json", (".json", ".ipynb", ".har"), "json", writes_rows=True, row_unit="row"),
    Format("csv", (".csv",), "csv", writes_rows=True, has_schema=True),
    Format("tsv", (".tsv", ".tab"), "csv", writes_rows=True, has_schema=True),
    Format(
        "parquet",
        (".parquet", ".pq"),
        "parquet",
        is_binary=True,
        writes_rows=True,
        has_schema=True,
        requires_suffix=True,
        row_unit="row",
        extra=("parquet", "pyarrow"),
    ),
    Format("eml", (".eml", ".mht", ".mhtml"), "mail", is_binary=True, row_unit="row"),
    Format("mbox", (".mbox", ".mbx"), "mail", is_binary=True, is_concatenable=True, row_unit="row"),
    Format("text", (), "text", is_concatenable=True, has_columns=False),
)
FORMATS = {entry.name: entry for entry in _REGISTRY}
FORMATS_BY_SUFFIX = {suffix: entry for entry in _REGISTRY for suffix in entry.suffixes}
DEFAULT_FORMAT = FORMATS["text"]


def get_format(name: str) -> Format:
    if name not in FORMATS:
        raise GateError(f"Unknown format {name!r}. Use one of: {', '.join(FORMATS)}.")
    return FORMATS[name]


def describe_row_outputs() -> str:
    """Return "a .jsonl, ... or .parquet file", with each format that `write_rows` supports."""
    *others, last = (entry.suffixes[0] for entry in _REGISTRY if entry.writes_rows)
    return f"a {', '.join(others)} or {last} file"
