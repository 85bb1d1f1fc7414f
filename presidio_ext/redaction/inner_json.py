"""Tokenizes JSON within a text, so that it still parses once it is masked.

It reads the decoded text. How a quote was written there, such as `"`, `\\"` or `%22`, tells which
string it closes, so JSON within a JSON string needs no second pass.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from presidio_analyzer.text_normalizers import NormalizedText

from spacy_piigate.data.cells import Column, Keys

_TOKEN = re.compile(
    r"""["\[\]{}\n]
      | (?<![\w.])(?:true|false|null|-?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+)(?=\s*[,\]}])""",
    re.VERBOSE,
)
_MAY_HOLD_JSON = re.compile(r'"\s*:|\[\s*[-\d"\[{tfn]')
_GAP, _COLON = re.compile(r"[\s,:]*"), re.compile(r"\s*:")
# Quotes are doubled in a table that is read as text.
_KEY = re.compile(r'(?P<quote>"{1,2}+)(?P<key>[^"\n]{1,200}+)(?P=quote)\s*:')


class JsonToken(NamedTuple):
    """The range of a string leaves out its quotes. `quote` is one at this depth, as written."""

    start: int
    end: int
    kind: Literal["key", "string", "number", "literal"]
    quote: str
    column: Column
    # Those of its object.
    keys: Keys


@dataclass(slots=True)
class _Frame:
    """An open array or object or, if it has a `string_start`, an open string."""

    quote: str
    parent_column: Column
    column: Column
    keys: Keys
    string_start: int | None = None


def iter_json_tokens(decoded: NormalizedText) -> Iterator[JsonToken]:
    text, position = decoded.text, 0
    stack: list[_Frame] = []
    # For each way to write a quote, the index in `stack` of the string that it would close.
    open_strings: dict[str, int] = {}
    for match in _TOKEN.finditer(text) if _MAY_HOLD_JSON.search(text) else ():
        (start, end), mark = match.span(), match[0]
        if start < position:
            continue
        if stack and stack[-1].string_start is None and not _GAP.fullmatch(text, position, start):
            del stack[max(open_strings.values(), default=-1) + 1 :]
        top, position = stack[-1] if stack else None, end
        container = top if top and top.string_start is None else None
        written = decoded.original_text[decoded.starts[start] : decoded.ends[end - 1]]
        if mark == '"' and (quote := _strip_escaped_backslashes(written)) in open_strings:
            index = open_strings[quote]
            parent, first = stack[index - 1], stack[index].string_start or 0
            del stack[index:]
            open_strings = {other: depth for other, depth in open_strings.items() if depth < index}
            yield _close_string(text, first, start, quote, parent, bool(_COLON.match(text, end)))
        elif mark == '"' and (container or (not stack and _KEY.match(text, start))):
            # A key with no brace before it is in JSON whose start was cut off.
            stack += [] if container else [_Frame(quote, (), (), Keys(set()))]
            is_doubled = decoded.original_text.startswith('""', decoded.starts[start])
            if is_doubled and (key := _KEY.match(text, start)):
                yield _close_string(text, *key.span("key"), '""', stack[-1], True)
                position = key.end()
            else:
                open_strings[quote] = len(stack)
                stack.append(
                    _Frame(json.dumps(quote)[1:-1], (), stack[-1].column, stack[-1].keys, end)
                )
        elif mark in "[{":
            column = top.column if top else ()
            stack.append(_Frame(top.quote if top else '"', column, column, Keys(set())))
        elif written == "\n" and open_strings and '"' in open_strings:
            stack, open_strings = [], {}
        elif container and mark in "]}":
            stack.pop()
        elif container and mark != "\n":
            kind: Literal["number", "literal"] = "literal" if mark.isalpha() else "number"
            yield JsonToken(start, end, kind, container.quote, container.column, container.keys)


def _close_string(
    text: str, start: int, end: int, quote: str, parent: _Frame, is_key: bool
) -> JsonToken:
    parent.quote = quote
    if is_key:
        parent.column = (*parent.parent_column[-1:], text[start:end])
        parent.keys.present.add(text[start:end])
    return JsonToken(start, end, "key" if is_key else "string", quote, parent.column, parent.keys)


def _strip_escaped_backslashes(written: str) -> str:
    """Keep the 2**n - 1 backslashes of a quote at depth n. Any others belong to the string."""
    return written[-(len(written) & -len(written)) :] if written.endswith('\\"') else written


def escape_for_string(text: str, quote: str) -> str:
    """Escape `text` for a JSON string whose quotes are written as `quote`."""
    for _ in range(len(quote).bit_length() if quote.endswith('\\"') else 1):
        text = json.dumps(text, ensure_ascii=False)[1:-1]
    return text
