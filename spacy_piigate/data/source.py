"""One input file: its format, and its lines."""

import codecs
import gzip
import hashlib
import io
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from ..errors import GateError
from .cells import CellKind
from .formats import DEFAULT_FORMAT, FORMATS_BY_SUFFIX, get_format
from .formats.csv_dialect import MAX_ROW_CHARS, CsvDialect, peek_lines
from .formats.detection import detect_format, refine_format
from .paths import DEFAULT_TEXT_COLUMNS, MARKUP_BY_SUFFIX, STDIN, UNSUPPORTED_SUFFIXES, get_suffix

BOM = "\ufeff"

_MARKUP_START = re.compile(r"\s*<(?:(?P<html>(?:!doctype )?html)|\?xml|!doctype)", re.IGNORECASE)
_ENCODING_HINT = "--encoding: Excel saves cp1252 or utf-16, which without a BOM is utf-16-le"


class Source:
    """An input file. The constructor reads its first lines, to reject bad input early.

    `requested_columns` lists the columns that the user named. With `by_content`, a file with no
    known suffix may be detected as JSON or CSV. `text_rows` sets the row of a plain text file.
    """

    def __init__(
        self,
        path: Path,
        format: str | None = None,
        encoding: str | None = None,
        requested_columns: Sequence[str] = (),
        by_content: bool = False,
        text_rows: str = "line",
        attachments: str | None = None,
    ) -> None:
        self.path = self.file = path
        # The value of the `file` column in rows of plain text.
        self.label = str(path)
        # "drop" or "keep", for mail attachments that are not text.
        self.attachments, self.attachment_count = attachments, 0
        self.encoding, self.text_rows = _normalize_encoding(encoding or "utf-8"), text_rows
        self.requested_columns, self.default_columns = requested_columns, DEFAULT_TEXT_COLUMNS
        suffix = get_suffix(path)
        declared_format = get_format(format) if format else FORMATS_BY_SUFFIX.get(suffix)
        self.format = declared_format or DEFAULT_FORMAT
        self.is_format_explicit, self.is_format_detected = bool(format), not declared_format
        # Whether the rewritten file is an intermediate copy, whose rows go to another format.
        self.is_converted = False
        self.has_bom = False
        self._raw_file: IO[bytes] | None = None
        self.text_kind: CellKind = "text"
        # Set when a table is read.
        self.columns: list[str] = []
        self.dialect: CsvDialect | None = None
        # Set when Parquet is read: its Arrow schema, and the options that reproduce its storage.
        self.schema: Any = None
        self.writer_options: dict[str, Any] = {}
        self._stream_hash = None if path != STDIN and path.is_file() else hashlib.sha256()
        self._peeked_lines: Iterator[str] | None = None
        if not format and suffix in UNSUPPORTED_SUFFIXES:
            raise GateError(f"{path} is {UNSUPPORTED_SUFFIXES[suffix]}.")
        self.format.check_installed()
        if self.format.is_binary:
            return
        head, lines = peek_lines(self.iter_lines())
        if path == STDIN or not path.is_file():
            self._peeked_lines = lines
        prefix = "".join(head).lstrip()
        self.text_kind = cast(CellKind, MARKUP_BY_SUFFIX.get(suffix) or detect_markup(prefix))
        if declared_format:
            self.format = refine_format(declared_format, head, self.is_format_explicit)
        elif self.text_kind == "text" and (by_content or requested_columns or path == STDIN):
            self.format = detect_format(head, requested_columns, path == STDIN)

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            if self.file == STDIN:
                yield sys.stdin.buffer
            else:
                with open(self.file, "rb") as self._raw_file:
                    is_compressed = self.file.suffix.lower() == ".gz"
                    yield gzip.GzipFile(fileobj=self._raw_file) if is_compressed else self._raw_file
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or "it is cut short or damaged"
            raise GateError(f"Cannot read {self.path}: {cause}. Check the file.") from None

    def get_position(self) -> int:
        """Return how many bytes have been read, or 0 if that is unknown."""
        file = self._raw_file
        return file.tell() if file and not file.closed and file.seekable() else 0

    def compute_sha256(self) -> str | None:
        """Hash the file. For a pipe, return the hash of the text that was read, if it was text."""
        if self._stream_hash:
            return None if self.format.is_binary else self._stream_hash.hexdigest()
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def iter_lines(self) -> Iterator[str]:
        """Return the decoded lines, with their line endings and without the BOM."""
        peeked_lines, self._peeked_lines = self._peeked_lines, None
        return peeked_lines or self._validate_lines(self._decode_lines())

    def _decode_lines(self) -> Iterator[str]:
        with self.open() as binary:
            if self.encoding == "utf-16":
                # Python would write it back in this machine's byte order.
                encodings_by_bom = {
                    codecs.BOM_UTF16_LE: "utf-16-le",
                    codecs.BOM_UTF16_BE: "utf-16-be",
                }
                self.encoding = encodings_by_bom.get(binary.peek(2)[:2], "utf-16")
            text = io.TextIOWrapper(binary, self.encoding, newline="")
            try:
                first_line = text.readline(MAX_ROW_CHARS + 1)
                self.has_bom = first_line.startswith(BOM)
                other_lines = iter(lambda: text.readline(MAX_ROW_CHARS + 1), "")
                yield from filter(None, chain([first_line.removeprefix(BOM)], other_lines))
            except UnicodeError:
                raise GateError(
                    f"{self.path} is not {self.encoding.upper()} text. Save it as UTF-8, or give "
                    f"its {_ENCODING_HINT}."
                ) from None

    def _validate_lines(self, lines: Iterator[str]) -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_ROW_CHARS:
                raise GateError(
                    f"{self.path}, line {number} has over {MAX_ROW_CHARS:,} characters. Split it."
                )
            if "\0" in line:
                raise GateError(
                    f"{self.path}, line {number} holds NUL bytes, so it is not "
                    f"{self.encoding.upper()} text. If it is text, give its {_ENCODING_HINT}."
                )
            if self._stream_hash:
                self._stream_hash.update(line.encode(self.encoding))
            yield line


def detect_markup(text: str) -> CellKind:
    """Return "html" or "xml" if `text` starts as such a document does, or else "text"."""
    match = _MARKUP_START.match(text)
    return ("html" if match["html"] else "xml") if match else "text"


def _normalize_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise GateError(f"Unknown encoding {encoding!r}. See {_ENCODING_HINT}.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")
