"""Decodes backslash escapes, HTML entities, percent-encoding, quoted-printable and folded lines."""

import html.entities
import re
import unicodedata
from collections.abc import Iterator

from presidio_analyzer.text_normalizers import NormalizedText

from spacy_piigate.data.cells import Edit

from .alignment import apply_edits

# A round decodes one level of percent-encoding, and any depth of backslashes or entities.
_MAX_ROUNDS = 8
_SHORT = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "e": "\x1b", "033": "\x1b"}


def _build_utf8_pattern(prefix: str) -> str:
    """Return the pattern of one character, where each byte is `prefix` and two hex digits."""
    more = f"(?:{prefix}[89ab][0-9a-f])"
    shapes = f"[0-7][0-9a-f]|[cd][0-9a-f]{more}|e[0-9a-f]{more}{{2}}|f[0-4]{more}{{3}}"
    return f"{prefix}(?i:{shapes})"


_ESCAPE = re.compile(
    rf"""(?=[\\%&']|.[\u0300-\u036f]) (?:  # Most characters fail this, and so try no branch.
        (?P<utf8>{_build_utf8_pattern(r"\\++x")}|{_build_utf8_pattern("%")})
      | (?P<utf16>\\++u(?i:d[89ab][0-9a-f]{{2}}\\++ud[c-f][0-9a-f]{{2}}|[0-9a-f]{{4}}))
      | (?P<latin1>\\++x[0-9a-fA-F]{{2}}|(?<=[a-z])%[EF][0-9A-F])
      | \\++(?P<short>[nrtbf"'/]|(?:e|033)(?=\[))?
      | (?P<entity>&(?:amp;)*(?:\#\d{{1,7}}|\#[xX][0-9a-fA-F]{{1,6}}|[A-Za-z]\w{{1,31}});)
      | (?P<sql>(?<=[^\W\d])''(?=[^\W\d]))
      | (?P<accent>[^\W\d][\u0300-\u036f]{{1,8}}))""",
    re.VERBOSE,
)
_MAY_HOLD_ESCAPE = re.compile(r"[\\%&'\u0300-\u036f](?<![^']')")
_BYTE = re.compile(r"[0-9a-fA-F]{2}(?=[%\\=]|$)")
# A value in a query or a path. In an e-mail address or a time, a plus is no space.
_FORM_VALUE = re.compile(r"[=/]\+?([\w.,'()%~*+-]++)(?![@:])")
# `id=41` is no escape, so a paragraph is quoted-printable only if it has one of these.
_QUOTED_PRINTABLE_SIGN = re.compile(
    r"=(?:[0-9A-F]{2}=[0-9A-F]{2}|3D|(?<=[a-z]=)[EF][0-9A-F][a-z ]|(?<=.{70}[^=]=)\r?\n)"
)
_QUOTED_PRINTABLE = re.compile(rf"(?P<utf8>{_build_utf8_pattern('=')})|(?P<latin1>=[C-F][0-9A-F])")
# Soft hyphens, zero-width spaces and marks of direction. Joiners belong to some scripts.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]+")
# A line ending that the gate and the patterns for lines would take for a space.
_LONE_CR = re.compile(r"\r(?!\n)")
_PARAGRAPH = re.compile(r"(?:[^\r\n]+\r?\n?)+")
# A property of iCalendar or vCard that goes on after 75 bytes.
_FOLDED_PROPERTY = re.compile(r"^(?=.{60,77}$)[A-Z][A-Z\d-]*[;:]\S.*(?:\n[ \t].*)+", re.MULTILINE)


def decode_escapes(aligned: NormalizedText) -> NormalizedText:
    if "\r" in aligned.text:
        aligned = apply_edits(aligned, ((*m.span(), "\n") for m in _LONE_CR.finditer(aligned.text)))
    if "\n " in aligned.text or "\n\t" in aligned.text:
        folded = _FOLDED_PROPERTY.finditer(aligned.text)
        aligned = apply_edits(aligned, _iter_replacements(folded, r"\r?\n[ \t]", ""))
    if _QUOTED_PRINTABLE_SIGN.search(aligned.text):
        aligned = apply_edits(aligned, _iter_quoted_printable(aligned.text))
    if not aligned.text.isascii():
        aligned = apply_edits(aligned, ((*m.span(), "") for m in _INVISIBLE.finditer(aligned.text)))
    for _ in range(_MAX_ROUNDS):
        if "+" in aligned.text:
            values = _FORM_VALUE.finditer(aligned.text)
            aligned = apply_edits(aligned, _iter_replacements(values, r"\+", " ", group=1))
        matches = _ESCAPE.finditer(aligned.text) if _MAY_HOLD_ESCAPE.search(aligned.text) else ()
        if not (edits := [(*m.span(), new) for m in matches if (new := _decode(m)) != m[0]]):
            break
        aligned = apply_edits(aligned, edits)
    return aligned


def _iter_replacements(
    matches: Iterator[re.Match[str]], pattern: str, new: str, group: int = 0
) -> Iterator[Edit]:
    """Yield the edits that replace `pattern` with `new` within `group` of each match."""
    for match in matches:
        for inner in re.compile(pattern).finditer(match.string, *match.span(group)):
            yield *inner.span(), new


def _iter_quoted_printable(text: str) -> Iterator[Edit]:
    for paragraph in _PARAGRAPH.finditer(text):
        if _QUOTED_PRINTABLE_SIGN.search(paragraph[0]):
            edits = [
                (*m.span(), _decode(m)) for m in _QUOTED_PRINTABLE.finditer(text, *paragraph.span())
            ]
            yield from sorted([*edits, *_iter_replacements(iter([paragraph]), r"=\r?\n", "")])


def _decode(match: re.Match[str]) -> str:
    escape = match[0]
    match match.lastgroup:
        case "utf8":
            return bytes.fromhex("".join(_BYTE.findall(escape))).decode(errors="replace")
        case "utf16":
            return bytes.fromhex(re.sub(r"[\\uU]", "", escape)).decode("utf-16-be", "replace")
        case "latin1":
            return chr(int(escape[-2:], 16))
        case "short":
            return _SHORT.get(match["short"], match["short"])
        case "entity":
            name = escape[:-1].rpartition(";")[2].removeprefix("&")
            # An unknown name must not be read as a shorter one, as `&notary;` would be.
            if not name.startswith("#") and f"{name};" not in html.entities.html5:
                return escape
            return html.unescape(f"&{name};").replace("\xa0", " ") or " "
        case "sql":
            return "'"
    return unicodedata.normalize("NFC", escape)
