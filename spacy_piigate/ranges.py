"""Character ranges of a text: overlapping windows, natural passages and their merging."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

Range = tuple[int, int]

UNITS = ("span", "passage", "document")
PASSAGE_CHARS = 400
HEADING_CHARS = 40
_PASSAGE_MARGIN_CHARS = 60
# Keeps the run time linear for many entities inside one very long word.
_MAX_WORD_CHARS = 64

_WORD = re.compile(r"[^\W_]")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n\s*")
_SENTENCE_ENDS = ("\n", ". ", "? ", "! ")
_DELIMITERS = ("><", "; ", ", ", " ")


def iter_windows(length: int, size: int, overlap: int) -> Iterator[Range]:
    """Cover 0..length with windows, so that one contains any run of up to `overlap` items."""
    for start in range(0, max(length - overlap, 1), size - overlap):
        yield start, min(start + size, length)


def _iter_paragraphs(text: str, heading_chars: int) -> Iterator[Range]:
    """Split after each blank line, but keep a heading or a form's label with the next paragraph."""
    start = previous_end = 0
    for blank_line in _BLANK_LINE.finditer(text):
        if blank_line.start() - previous_end >= heading_chars:
            yield start, blank_line.end()
            start = blank_line.end()
        previous_end = blank_line.end()
    if start < len(text) or not text:
        yield start, len(text)


def iter_passages(
    text: str, limit: int = PASSAGE_CHARS, heading_chars: int = HEADING_CHARS
) -> Iterator[Range]:
    """Cover `text` with paragraphs, and split those over `limit` at a line or sentence end.

    Any other split may be inside a name, so there the next passage overlaps by a margin.
    """
    for start, end in _iter_paragraphs(text, heading_chars):
        while end - start > limit:
            min_offset, max_offset = start + limit // 3, start + limit
            if split := _rfind_split(text, _SENTENCE_ENDS, min_offset, max_offset):
                yield start, split
                start = split
            else:
                split = _rfind_split(text, _DELIMITERS, min_offset, max_offset) or max_offset
                yield start, split
                max_start = split - _PASSAGE_MARGIN_CHARS
                min_start = max_start - _PASSAGE_MARGIN_CHARS // 2
                start = _rfind_split(text, _DELIMITERS, min_start, max_start) or max_start
        yield start, end


def _rfind_split(text: str, separators: Iterable[str], start: int, end: int) -> int | None:
    for separator in separators:
        if (offset := text.rfind(separator, start, end)) >= 0:
            return offset + (1 if separator == "><" else len(separator))
    return None


def merge_ranges(ranges: Iterable[Range], length: int) -> list[Range]:
    """Sort `ranges`, clip them to 0..length, and merge those that overlap or touch."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((max(start, 0), min(end, length)))
    return merged


def expand_ranges(
    text: str, ranges: Iterable[Range], margin: int = _PASSAGE_MARGIN_CHARS
) -> list[Range]:
    """Expand `ranges` by `margin` and then to whole words, and merge those that touch."""
    expanded = []
    for start, end in ranges:
        start, end = max(start - margin, 0), min(end + margin, len(text))
        min_start, max_end = max(start - margin, 0), min(end + margin, len(text))
        while start > min_start and not text[start - 1].isspace():
            start -= 1
        while end < max_end and not text[end].isspace():
            end += 1
        expanded.append((start, end))
    return merge_ranges(expanded, len(text))


def subtract_ranges(text: str, ranges: Iterable[Range], removed: Iterable[Range]) -> list[Range]:
    """Return the parts of `ranges` outside `removed`, less remainders with no letter or digit."""
    mask, parts = build_coverage_mask(removed, len(text)), []
    for start, end in ranges:
        for gap in re.finditer(b"\0+", mask[start:end]):
            part = start + gap.start(), start + gap.end()
            if part == (start, end) or _WORD.search(text, *part):
                parts.append(part)
    return parts


def extend_to_words(text: str, start: int, end: int) -> Range:
    """Strip whitespace from a range, and extend it over the rest of any word that it splits."""
    start, end = end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip())
    min_start, max_end = max(start - _MAX_WORD_CHARS, 0), min(end + _MAX_WORD_CHARS, len(text))
    # Scripts with no letter case may have no spaces either.
    while start > min_start and _is_cased(text[start - 1]) and text[start].isalnum():
        start -= 1
    while end < max_end and _is_cased(text[end]) and text[end - 1].isalnum():
        end += 1
    return start, end


def _is_cased(character: str) -> bool:
    return character.islower() or character.isupper()


def get_length(span: Range) -> int:
    return span[1] - span[0]


def sum_lengths(ranges: Iterable[Range]) -> int:
    return sum(end - start for start, end in ranges)


def build_coverage_mask(ranges: Iterable[Range], length: int) -> bytearray:
    """Return a byte for each character, 1 inside `ranges`, so that lookups take constant time."""
    covered = bytearray(length)
    for start, end in merge_ranges(ranges, length):
        covered[start:end] = b"\1" * (end - start)
    return covered


def overlaps_any(ranges: Iterable[Range], start: int, end: int) -> bool:
    return any(first < end and last > start for first, last in ranges)


def build_loss_predicate(text: str, kept: Iterable[Range]) -> Callable[[int, int], bool]:
    """Return a predicate for whether a range of `text` has a letter or digit outside `kept`.

    Gated findings need not be a subset of the ungated ones, so losses are compared by character.
    """
    covered = build_coverage_mask(kept, len(text))
    return lambda start, end: any(
        character.isalnum() and not is_covered
        for character, is_covered in zip(text[start:end], covered[start:end], strict=True)
    )


class Excerpt:
    """Ranges of a text joined into one string, as each call of a large or remote model is slow."""

    SEPARATOR = "\n\n"

    def __init__(self, text: str, ranges: Sequence[Range]) -> None:
        self._ranges = ranges
        self._starts = [0, *accumulate(end - start + len(self.SEPARATOR) for start, end in ranges)]
        self.text = self.SEPARATOR.join(text[start:end] for start, end in ranges)

    def locate(self, start: int, end: int) -> Iterator[Range]:
        """Map a span of the excerpt to ranges of the text, several if it crosses a separator."""
        for index in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)):
            range_start, range_end = self._ranges[index]
            shift = range_start - self._starts[index]
            if start + shift < range_end:
                yield max(start + shift, range_start), min(end + shift, range_end)
