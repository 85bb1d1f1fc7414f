"""Finds the tags of HTML and XML, and the ranges in which a replacement must be escaped."""

import re
from collections import defaultdict
from typing import NamedTuple

from spacy_piigate.data.source import detect_markup
from spacy_piigate.ranges import Range, merge_ranges

from .alignment import iter_outside

_NAME = r"[^\W\d][\w:.-]*+"
_VALUE = r""""[^"<]*+"|'[^'<]*+'|[^\s"'<>]++"""
_TAG = re.compile(
    rf"""<(?P<closes>/)?(?P<name>{_NAME})
          (?P<attributes>(?:\s++(?:{_NAME}\s*=\s*(?:{_VALUE})|[a-z-]++))*+)\s*(?P<is_empty>/)?>
      | <!(?i:doctype)\s+{_NAME}(?:\s+(?:PUBLIC|SYSTEM)(?:\s+"[^"<>\n]*"){{1,2}})?
      | <\?xml\s[^<>\n]*\?> | <\?[a-z-]++(?=\s) | <![A-Z]+\s+{_NAME} | <!\[CDATA\[ | <!--""",
    re.VERBOSE,
)
_ATTRIBUTE = re.compile(rf"(?P<name>{_NAME})(?:\s*=\s*(?P<value>{_VALUE}))?")
_OTHER_SYNTAX = re.compile(rf"&{_NAME};|(?:\?|--|\]\])>")
_OFTEN_UNCLOSED = re.compile(r"(?i:br|hr|p|li|input|option|script|t[dhr])")


class Markup(NamedTuple):
    """`tags` leave out the values of attributes."""

    tags: list[Range]
    escaped_ranges: list[Range]


def find_markup(text: str, kind: str = "text") -> Markup:
    """`kind` is "html" or "xml" for a document. Elsewhere `<marta>` is a tag only if closed."""
    if (
        kind := kind if kind in ("html", "xml") else detect_markup(text)
    ) == "text" and "<" not in text:
        return Markup([], [])
    tags, ranges = [], []
    unclosed: dict[str, list[re.Match[str]]] = defaultdict(list)
    for tag in _TAG.finditer(text):
        if _is_certain(tag, kind):
            tags.append(tag)
        if tag["closes"] and (opening := unclosed[tag["name"].lower()]):
            tags.append(opening.pop())
            ranges.append((tags[-1].start(), tag.end()))
        elif tag["name"] and not (tag["closes"] or tag["is_empty"]):
            unclosed[tag["name"].lower()].append(tag)
    parts = (part for tag in tags for part in iter_outside(*tag.span(), _find_values(tag)))
    syntax = merge_ranges(parts, len(text))
    lines = (line.span() for line in re.finditer(".+", text)) if tags else ()
    ranges += (line for line in lines if next(iter_outside(*line, syntax), None) != line)
    ranges = merge_ranges(ranges if kind == "text" else [(0, len(text))], len(text))
    syntax += (match.span() for span in ranges for match in _OTHER_SYNTAX.finditer(text, *span))
    return Markup(merge_ranges(syntax, len(text)), ranges)


def _is_certain(tag: re.Match[str], kind: str) -> bool:
    name, attributes = tag["name"], tag["attributes"]
    if not name or tag["closes"] or tag["is_empty"] or "=" in attributes:
        return True
    is_html_name = kind == "html" and name.isalpha() and not name.istitle()
    return bool(_OFTEN_UNCLOSED.fullmatch(name)) or (
        not attributes and (kind == "xml" or is_html_name)
    )


def _find_values(tag: re.Match[str]) -> list[Range]:
    """Return the ranges of the attribute values, but for namespaces, which are syntax."""
    matches = _ATTRIBUTE.finditer(tag.string, *tag.span("attributes")) if tag["attributes"] else ()
    return [m.span("value") for m in matches if m["value"] and not m["name"].startswith("xmlns")]
