"""Edits a text, and keeps each character aligned with the original."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from presidio_analyzer.text_normalizers import NormalizedText

from spacy_piigate.data.cells import Edit, splice
from spacy_piigate.ranges import Range


class AlignedText(NormalizedText):
    def __post_init__(self) -> None:
        """`apply_edits` gives valid alignments, so Presidio's slow check is skipped."""


def apply_edits(source: NormalizedText, edits: Iterable[Edit]) -> NormalizedText:
    """Apply sorted, disjoint `edits`. Each new character maps to all that its edit replaced."""
    if not (edits := list(edits)):
        return source
    old_starts, old_ends = array("i", source.starts), array("i", source.ends)
    starts, ends, position = array("i"), array("i"), 0
    for start, end, new in edits:
        starts += old_starts[position:start] + old_starts[start : start + 1] * len(new)
        ends += old_ends[position:start] + old_ends[end - 1 : end] * len(new)
        position = end
    starts, ends = starts + old_starts[position:], ends + old_ends[position:]
    return AlignedText(source.original_text, splice(source.text, edits), starts, ends)


def iter_outside(start: int, end: int, holes: Sequence[Range]) -> Iterator[Range]:
    """Yield the parts of a range that lie outside the sorted, disjoint `holes`."""
    for index in range(bisect_right(holes, start, key=lambda hole: hole[1]), len(holes)):
        if holes[index][0] >= end:
            break
        if start < holes[index][0]:
            yield start, holes[index][0]
        start = holes[index][1]
    if start < end:
        yield start, end
