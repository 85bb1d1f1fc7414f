"""Counts what `redact` replaces, and writes the lines of `--findings`. Neither holds any text."""

import json
import shutil
from collections import Counter
from tempfile import SpooledTemporaryFile
from typing import IO

from spacy_piigate.data.cells import Part

from .masker import MaskedText

_MAX_BUFFER_BYTES = 16_000_000


class AuditLog:
    """What is added counts, and reaches `stream`, only when its file is committed."""

    def __init__(self, stream: IO[bytes] | None = None) -> None:
        self.replaced, self.binary_blob_count, self._stream = Counter[str](), 0, stream
        self._buffer = SpooledTemporaryFile(_MAX_BUFFER_BYTES)  # noqa: SIM115
        self._pending_types, self._pending_blob_count = Counter[str](), 0
        # A key may be a name, so a field's path has its masked form.
        self._masked_keys: dict[str, str] = {}

    def add(self, part: Part, cell_index: int, masked: MaskedText) -> None:
        row = part.cell_rows[cell_index] if part.cell_rows else part.row
        self._pending_blob_count += masked.binary_blob_count
        if not masked.findings or row == Part.UNUSED:
            return
        self._pending_types.update(finding.entity_type for finding in masked.findings)
        if not self._stream:
            return
        text, column, kind, *_ = part.cells[cell_index]
        if kind == "key":
            self._masked_keys[text.strip()], column = masked.text, (*column, text)
        field = ".".join(self._masked_keys.get(key.strip(), key) for key in column) or None
        for start, end, entity_type, score, recognizer in masked.findings:
            line = {
                "file": part.file,
                "row": row,
                "field": field,
                "in_key": kind == "key",
                "start": part.offset + start,
                "end": part.offset + end,
                "type": entity_type,
                "score": round(score, 4),
                "recognizer": recognizer,
            }
            self._buffer.write(f"{json.dumps(line)}\n".encode())

    def end_file(self, is_committed: bool) -> None:
        if is_committed:
            self.replaced += self._pending_types
            self.binary_blob_count += self._pending_blob_count
        if is_committed and self._stream:
            self._buffer.seek(0)
            shutil.copyfileobj(self._buffer, self._stream)
            self._stream.flush()
        self._buffer.seek(0)
        self._buffer.truncate()
        self._pending_types, self._pending_blob_count, self._masked_keys = Counter(), 0, {}
