"""spaCy's own tokens, in linear time and with fewer pattern searches."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from spacy.lang.en import English
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.util import compile_infix_regex, compile_suffix_regex

_CALLBACKS = "prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match"
_get_settings = attrgetter("vocab", "faster_heuristics", *_CALLBACKS)
_MAX_CACHE_SIZE = 100_000
_LONG_RUN = re.compile(r"(?<!\S)\S{100,}")
# spaCy searches all of a run for each affix that it strips, and some of its patterns backtrack.
_MAX_AFFIXES, _AFFIX_CHARS = 32, 16
_SHORT_CHUNK = re.compile(r"\S{1,32}[^\W_]{0,64}")
_LONG_CHUNK = re.compile(r"\S{1,4096}[^\W_]{0,64}")


@cache
def _get_preconditions() -> dict[str, str]:
    """Return, for some of spaCy's English patterns, a cheap test that each match satisfies."""
    defaults: Any = English.Defaults
    return {
        # A suffix is a run of dots or has at most five characters. A unit must follow a digit.
        compile_suffix_regex(defaults.suffixes).pattern: (
            r"(?=[^0-9A-Za-z]|(?<=[0-9])[A-Za-z])(?=.{1,5}$|\.)"
        ),
        compile_infix_regex(defaults.infixes).pattern: "(?=[^0-9A-Za-z])",
        defaults.url_match.__self__.pattern: r"(?=[^.]*+\.)",
    }


def _add_precondition(callback: Any) -> Any:
    """Return `callback`, or a faster equivalent if it is a method of a known pattern."""
    pattern = getattr(callback, "__self__", None)
    if not isinstance(pattern, re.Pattern) or pattern.flags != re.UNICODE:
        return callback
    if not (precondition := _get_preconditions().get(pattern.pattern)):
        return callback
    source = f"{precondition}(?:{pattern.pattern.removeprefix('(?u)')})"
    return getattr(re.compile(source), callback.__name__)


class LinearTokenizer:
    """Gives the tokens of `tokenizer`, but cuts any run without spaces that it would be slow on."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def __call__(self, text: str) -> Doc:
        tokenizer = self.tokenizer
        if not (cuts := [cut for run in _LONG_RUN.finditer(text) for cut in self._iter_cuts(run)]):
            doc: Doc = tokenizer(text)
            return doc
        docs = [tokenizer(text[start:end]) for start, end in pairwise([0, *cuts, len(text)])]
        return Doc.from_docs(docs, ensure_whitespace=False, attrs=["NORM"])

    def _iter_cuts(self, run: re.Match[str]) -> Iterator[int]:
        for chunk in _LONG_CHUNK.finditer(run.string, *run.span()):
            is_slow = self._has_many_affixes(chunk[0])
            parts = _SHORT_CHUNK.finditer(run.string, *chunk.span()) if is_slow else [chunk]
            yield from (part.end() for part in parts if part.end() < run.end())

    def _has_many_affixes(self, run: str) -> bool:
        start, end = 0, len(run)
        for _ in range(_MAX_AFFIXES):
            prefix = self.tokenizer.find_prefix(run[start : min(start + _AFFIX_CHARS, end)])
            suffix = self.tokenizer.find_suffix(run[max(end - _AFFIX_CHARS, start) : end])
            if not prefix and not suffix:
                return False
            start, end = start + prefix, end - suffix
        return True


class TokenizerCopy(LinearTokenizer):
    """Runs a private copy of `original`, with preconditions and a larger cache."""

    def __init__(self, original: Any) -> None:
        self._settings, self._rules = _get_settings(original), original.rules
        self._special_cases = list(self._rules.values())
        callbacks = {name: _add_precondition(getattr(original, name)) for name in _CALLBACKS}
        super().__init__(
            Tokenizer(
                original.vocab,
                self._rules,
                **callbacks,
                faster_heuristics=original.faster_heuristics,
            )
        )
        self.tokenizer.max_cache_size = _MAX_CACHE_SIZE if original.max_cache_size else 0

    def is_current(self, original: Any) -> bool:
        return (
            original.rules is self._rules
            and _get_settings(original) == self._settings
            and list(self._rules.values()) == self._special_cases
        )


_copies: WeakKeyDictionary[Language, TokenizerCopy] = WeakKeyDictionary()


def get_fast_tokenizer(nlp: Language) -> Any:
    """Return a `LinearTokenizer` for spaCy's own class, and any other tokenizer as it is."""
    original: Any = nlp.tokenizer
    if type(original) is not Tokenizer:
        return original
    if (copy := _copies.get(nlp)) and copy.is_current(original):
        return copy
    # A tokenizer allocates its special cases from the vocabulary's current memory pool. A copy
    # made in a memory zone would point to freed memory once the zone exits.
    if original.vocab.in_memory_zone:
        return LinearTokenizer(original)
    copy = _copies[nlp] = TokenizerCopy(original)
    return copy
