"""A text as the analyzer should see it: escapes decoded, and syntax apart from words.

spaCy splits on spaces, so `"name":"Robert` is one token, in which no NER sees a name. The view of
`{"name":"Jos\\u00e9 Ruiz"}` reads `, name, José Ruiz, `. Prose is its own view.
"""

import copy
from collections.abc import Iterator
from functools import cached_property

from presidio_analyzer import RecognizerResult
from presidio_analyzer.text_normalizers import NormalizedText, TextNormalizer

from spacy_piigate.ranges import Range, merge_ranges

from . import syntax
from .alignment import AlignedText, apply_edits, iter_outside
from .blobs import iter_blobs
from .escapes import decode_escapes
from .inner_json import JsonToken, iter_json_tokens
from .markup import find_markup

_PUNCTUATION = " \r\n,;:="


class SyntaxNormalizer(TextNormalizer):
    """Gives any `AnalyzerEngine` the view that `redact` reads."""

    def normalize(self, text: str, language: str) -> NormalizedText:
        edits = ((blob.start, blob.end, blob.text or " ") for blob in iter_blobs(text))
        return View(apply_edits(AlignedText.identity(text), edits)).normalized


def split_at_syntax(text: str, results: list[RecognizerResult]) -> list[RecognizerResult]:
    """Return the parts of `results` that a client can replace and still keep quotes and tags."""
    if not results:
        return results
    view, parts = View(AlignedText.identity(text)), []
    for result in results:
        span = view.decoded.to_normalized(result.start, result.end)
        for start, end in view.split_range(*span, view.preserved) if span else ():
            parts.append(part := copy.copy(result))
            part.start, part.end = view.decoded.to_original(start, end)
    return parts


class View:
    """Its ranges are in `decoded.text`. `kind` is that of a `Cell`."""

    def __init__(self, source: NormalizedText, kind: str = "text") -> None:
        self.source, self.decoded = source, decode_escapes(source)
        text = self.decoded.text
        self.markup = find_markup(text, kind)
        self._has_syntax = syntax.has_syntax(text)
        self._blanked = syntax.blank_syntax(text, self.markup.tags) if self._has_syntax else text
        self._edits = syntax.find_separators(self._blanked) if self._has_syntax else []

    @cached_property
    def normalized(self) -> NormalizedText:
        return apply_edits(self.decoded, self._edits)

    @cached_property
    def json_tokens(self) -> list[JsonToken]:
        return list(iter_json_tokens(self.decoded)) if self._has_syntax else []

    @cached_property
    def separators(self) -> list[Range]:
        return [(start, end) for start, end, new in self._edits if new == syntax.SEPARATOR]

    @cached_property
    def preserved(self) -> list[Range]:
        """The syntax that no replacement may cover."""
        if not self._has_syntax:
            return []
        literals = (token[:2] for token in self.json_tokens if token.kind == "literal")
        marks = syntax.find_marks(self._blanked, self.decoded.text)
        return merge_ranges([*marks, *literals], len(self.decoded.text))

    def split_range(self, start: int, end: int, holes: list[Range]) -> Iterator[Range]:
        """Yield the words of a range outside `holes`, less the punctuation beside a hole."""
        for first, last in iter_outside(start, end, holes):
            part = self.decoded.text[first:last]
            if (first, last) == (start, end):
                yield first, last
            elif any(map(str.isalnum, part)):
                indent = len(part) - len(part.lstrip(_PUNCTUATION + ")"))
                yield first + indent, first + len(part.rstrip(_PUNCTUATION + "("))
