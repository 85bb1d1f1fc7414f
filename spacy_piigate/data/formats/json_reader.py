"""A streaming JSON reader. The `json` module decodes short values, and this splits long ones."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...batching import iter_batches

TOO_LONG = object()
MAX_DEPTH = 256
DEPTH_ERROR = f"It is nested too deeply: the limit is {MAX_DEPTH} levels"

# The read-ahead size. An array or object up to this length is decoded in one call.
_BUFFER_CHARS = 50_000
_NOT_SPACE = re.compile(r"\S")
_CLOSERS = {"[": "]", "{": "}"}
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[][{}]', re.DOTALL)


def check_depth(text: str, depth: int = 0) -> None:
    """Raise ValueError if the JSON in `text`, which starts at `depth`, goes beyond `MAX_DEPTH`."""
    if depth + text.count("[") + text.count("{") > MAX_DEPTH:
        for token in _STRING_OR_BRACKET.findall(text):
            if (depth := depth + (token in "[{") - (token in "]}")) > MAX_DEPTH:
                raise ValueError(DEPTH_ERROR)


class JsonReader:
    """Takes whole lines, so that no number is split. Raises ValueError for invalid JSON."""

    def __init__(self, lines: Iterable[str], decoder: json.JSONDecoder) -> None:
        self._blocks = iter_batches(lines, _BUFFER_CHARS, len, _BUFFER_CHARS)
        self._decoder = decoder
        self._buffer, self._offset, self._consumed = "", 0, list[str]()
        # The current line, and the line on which the latest top-level value started.
        self.line = self.row_line = 1
        self._depth = 0

    def peek_row(self) -> str:
        """Return the first character of the next top-level value, or "" at the end."""
        first = self._peek()
        self.row_line = self.line
        return first

    def read_value(self) -> Any:
        if (value := self.read_short_value()) is not TOO_LONG:
            return value
        if self._peek() == "[":
            return [self.read_value() for _ in self.iter_members()]
        return {key: self.read_value() for key in self.iter_members()}

    def read_short_value(self) -> Any:
        """Decode the next value, or return `TOO_LONG` for a long array or object.

        An invalid one also gives `TOO_LONG`, so that `iter_members` locates its error.
        """
        has_members = self._peek() in _CLOSERS
        text, start = self._buffer, self._offset
        # A whole file may be one line.
        if has_members and len(text) - start > 3 * _BUFFER_CHARS:
            text, start = text[start : start + _BUFFER_CHARS], 0
        try:
            value, end = self._decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if has_members:
                check_depth(text[start : error.pos], self._depth)
                return TOO_LONG
            raise
        check_depth(text[start:end], self._depth)
        self._consume(end - start)
        return value

    def iter_members(self) -> Iterator[str | None]:
        """Yield each key of the next object, or None for each item of the next array.

        The caller must read the member's value before the next iteration.
        """
        closer, separator = _CLOSERS[self._peek()], ""
        self._consume(1)
        self._depth += 1
        while (token := self._peek()) != closer:
            if not token:
                raise ValueError(f"The file ends before a closing {closer}")
            self._expect(separator)
            separator, key = ",", None
            if closer == "}":
                if self._peek() != '"':
                    raise ValueError("Expecting a key in double quotes")
                key = self.read_short_value()
                self._expect(":")
            yield key
        self._consume(1)
        self._depth -= 1

    def take_consumed(self) -> str:
        """Return the text consumed since the last call."""
        consumed, self._consumed = self._consumed, []
        return "".join(consumed)

    def _expect(self, token: str) -> None:
        if not self._peek().startswith(token):
            raise ValueError(f"Expecting {token!r}")
        self._consume(len(token))

    def _peek(self) -> str:
        while not (match := _NOT_SPACE.search(self._buffer, self._offset)):
            self._consume(len(self._buffer) - self._offset)
            if not self._read_ahead():
                return ""
        if match.start() > self._offset:
            self._consume(match.start() - self._offset)
        if len(self._buffer) - self._offset < _BUFFER_CHARS:
            self._read_ahead()
        return match[0]

    def _consume(self, length: int) -> None:
        self._consumed.append(consumed := self._buffer[self._offset : self._offset + length])
        self._offset += length
        self.line += consumed.count("\n") or consumed.count("\r")

    def _read_ahead(self) -> bool:
        if lines := next(self._blocks, []):
            self._buffer, self._offset = "".join([self._buffer[self._offset :], *lines]), 0
        return bool(lines)
