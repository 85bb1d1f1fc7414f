"""Converts findings to replacements that leave the syntax around them as it was."""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spacy_piigate.data.cells import Edit, splice
from spacy_piigate.ranges import Range, merge_ranges

from .alignment import iter_outside
from .finder import Finding
from .inner_json import escape_for_string
from .operators import Operators
from .view import View

_SPACES = re.compile(" +")
_LINE = re.compile(r"\S(?:[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]*\S)?")


class Replacement(NamedTuple):
    """One line of `finding`. `start` and `end` are in the text as it was written."""

    start: int
    end: int
    finding: Finding
    # The decoded text of this line, and that of the whole finding.
    text: str
    entity_text: str
    is_in_markup: bool = False
    # The quote that makes a JSON number a string.
    quote: str = ""
    # The quote of the innermost JSON string that contains it.
    string_quote: str = ""
    is_in_key: bool = False

    def format(self, new_text: str) -> str:
        new_text = html.escape(new_text) if self.is_in_markup else new_text
        if quote := self.quote or self.string_quote:
            new_text = escape_for_string(new_text, quote)
        return self.quote + new_text + self.quote


def plan_replacements(
    view: View, findings: Iterable[Finding], operators: Operators
) -> list[Replacement]:
    text, tokens = view.decoded.text, view.json_tokens
    numbers = {token[:2]: token.quote for token in tokens if token.kind == "number"}
    number_ranges = sorted(numbers)
    holes = merge_ranges([*view.preserved, *numbers], len(text)) if numbers else view.preserved
    parts = [
        finding.with_range(*span)
        for finding in findings
        for span in (
            *view.split_range(*finding[:2], holes),
            *_select_overlapping(number_ranges, finding),
        )
    ]
    parts = _resolve_overlaps(text, parts, operators)
    # Inner strings end first, so they take precedence.
    quotes, key_starts = dict[int, str](), set[int]()
    starts = [part.start for part in parts]
    for token in (token for token in tokens if token.kind in ("key", "string")):
        for start in starts[bisect_left(starts, token.start) : bisect_left(starts, token.end)]:
            quotes.setdefault(start, token.quote)
            key_starts.update([start] if token.kind == "key" else ())
    return [
        Replacement(
            *view.decoded.to_original(*line.span()),
            part,
            line[0],
            text[part.start : part.end],
            not any(iter_outside(*line.span(), view.markup.escaped_ranges)),
            numbers.get(part[:2], ""),
            quotes.get(part.start, ""),
            part.start in key_starts,
        )
        for part in parts
        for line in _LINE.finditer(text, part.start, part.end)
    ]


def _select_overlapping(ranges: list[Range], finding: Finding) -> list[Range]:
    first = bisect_right(ranges, finding.start, key=lambda span: span[1])
    return ranges[first : bisect_left(ranges, (finding.end,))]


def _resolve_overlaps(text: str, findings: list[Finding], operators: Operators) -> list[Finding]:
    """Follow presidio-anonymizer, whose own merging and splicing take quadratic time."""
    disjoint: list[Finding] = []
    for finding in sorted(
        findings, key=lambda f: (f.start, -f.end, -f.score, f.recognizer != "key", f.entity_type)
    ):
        start, end, entity_type, *_ = finding
        last_end, name = disjoint[-1].end if disjoint else 0, operators.get_name(entity_type)
        # A type that is kept must not hide a finding within it.
        if name == "keep" or end <= last_end:
            continue
        # Adjacent hashes stay apart, or joins would break.
        is_name_part = entity_type == "PERSON" and text[start:end].isalpha()
        can_join = name == "replace" or (name == "pseudonym" and is_name_part)
        is_adjacent = start < last_end or (can_join and _SPACES.fullmatch(text, last_end, start))
        if is_adjacent and disjoint and disjoint[-1].entity_type == entity_type:
            disjoint[-1] = disjoint[-1].with_range(disjoint[-1].start, end)
        else:
            disjoint.append(finding.with_range(max(start, last_end), end))
    return disjoint


def iter_key_suffixes(view: View, edits: Sequence[Edit]) -> Iterator[Edit]:
    """Yield the insertions that keep apart the keys of a JSON object which `edits` mask alike."""
    for token in view.json_tokens:
        if token.kind == "key" and token.start < token.end:
            start, end = view.decoded.to_original(token.start, token.end)
            if inside := edits[bisect_left(edits, (start,)) : bisect_left(edits, (end,))]:
                key = view.source.text[start:end]
                masked = splice(key, [(a - start, b - start, new) for a, b, new in inside])
                yield end, end, token.keys.deduplicate(key, masked).removeprefix(masked)
