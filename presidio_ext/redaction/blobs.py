"""Finds base64 and MIME encoded words, whose content cannot be edited in place."""

import base64
import re
from collections.abc import Callable, Iterator
from email.charset import Charset
from email.errors import MessageError
from email.header import decode_header, make_header
from functools import partial
from typing import NamedTuple

from spacy_piigate.data.cells import to_valid_unicode

_ENCODED_WORD = r"=\?[\w*-]+\?[bBqQ]\?[^?\s]*\?="
_NEWLINE = r"(?:\r\n?|\n)[ \t]*|(?:\\r)?\\n"
_BLOB = re.compile(
    rf"""(?P<words>{_ENCODED_WORD}(?:\s*{_ENCODED_WORD})*)
      | (?<![\w+/-])(?:
            (?:[A-Za-z\d+/]{{60,}}+(?P<newline>{_NEWLINE}))+(?P<tail>[A-Za-z\d+/]++)(?![ -])
          | [\w+/-]{{16,}}+
        )=?=?""",
    re.VERBOSE | re.ASCII,
)
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f\x7f]")
# Anything shorter may be a key or a token, and is examined as it is written.
_MIN_BINARY_CHARS = 200


class Blob(NamedTuple):
    """`text` is the decoded content, or None if it is binary."""

    start: int
    end: int
    text: str | None = None
    encode: Callable[[str], str] = str


def iter_blobs(text: str) -> Iterator[Blob]:
    for match in _BLOB.finditer(text):
        try:
            if match["words"]:
                decoded = str(make_header(decode_header(match[0])))
                yield Blob(*match.span(), decoded, _encode_words)
            elif blob := _decode_base64(match):
                yield blob
        except ValueError, LookupError, MessageError:
            continue


def _decode_base64(match: re.Match[str]) -> Blob | None:
    lines = re.split(_NEWLINE, match[0])
    digits = "".join(lines).rstrip("=")
    content = base64.urlsafe_b64decode(digits + "==").decode(errors="surrogateescape")
    invalid_count = len(content) - len(content.encode(errors="ignore").decode())
    if invalid_count <= len(content) // 20 and not _CONTROL_CHARACTER.search(content):
        is_url_safe = "-" in digits or "_" in digits or (len(digits) % 4 and match[0][-1] != "=")
        width = len(lines[0]) if match["newline"] else 0
        encode = partial(_encode_base64, bool(is_url_safe), width, match["newline"])
        return Blob(*match.span(), content, encode)
    is_declared = match.string.endswith(";base64,", 0, match.start())
    # Random base64 is two fifths upper case, unlike hex, numbers and joined words.
    is_random = not digits.isupper() and 4 * sum(map(str.isupper, digits)) > len(digits)
    if not (is_declared or (is_random and len(digits) >= _MIN_BINARY_CHARS)):
        return None
    # A word on the next line may be a name.
    is_tail_a_word = match["tail"] and lines[-1].isalpha() and lines[-1][1:].islower()
    return Blob(match.start(), match.start("tail") if is_tail_a_word else match.end())


def _encode_words(text: str) -> str:
    return Charset("utf-8").header_encode(to_valid_unicode(text))


def _encode_base64(is_url_safe: bool, width: int, newline: str, text: str) -> str:
    content = text.encode(errors="surrogateescape")
    if is_url_safe:
        return base64.urlsafe_b64encode(content).decode().rstrip("=")
    digits = base64.b64encode(content).decode()
    if not width:
        return digits
    return newline.join(digits[start : start + width] for start in range(0, len(digits), width))
