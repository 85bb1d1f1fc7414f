"""Finds in one scan which pattern recognizers could match, as calling each costs far more."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import re2
import regex
from presidio_analyzer import pattern_recognizer

from ..proxies import copy_with

_CPU_COUNT = os.cpu_count() or 1
_DEFAULT_FLAGS = regex.DOTALL | regex.MULTILINE | regex.IGNORECASE
# RE2's word characters, digits and spaces are ASCII ones. So it is shown an "a" for any other
# letter and `_SYMBOL` for any other symbol, and gets only patterns that would accept those too.
_UNUSUAL = re.compile(r"[^\t\n\r -~]")
_SYMBOL = "\x7f"
# Four letters match ASCII ones where case is ignored.
_LETTER = regex.compile(r"(?![\u0130\u0131\u017f\u212a])\p{L}")
_WORD_OR_SPACE = regex.compile(r"[\w\s\p{Cs}]")
# In a shorter text, a pattern scans faster than RE2 could find its candidates.
_MIN_SKIPPING_CHARS = 300
_ATOM = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]"
_UNSUPPORTED_SYNTAX = regex.compile(
    rf"(?P<look>\(\?<?[=!](?P<body>(?:{_ATOM}|[^()]|\((?&body)\))*+)\))"
    rf"|(?P<reference>\\[1-9])|(?P<count>\{{[01],)\d{{3}}\}}|{_ATOM}"
)

_Substituted = Mapping[str, bytes | None]


class PatternScreen:
    """Presidio's own patterns go into one RE2 automaton. The rest are tried one by one."""

    def __init__(self, recognizers: Sequence[Any]) -> None:
        self._recognizers = recognizers
        self._patterns = [
            (index, regex.compile(source, recognizer.global_regex_flags or 0))
            for index, recognizer in enumerate(recognizers)
            for pattern in recognizer.patterns
            # Once it has compiled a pattern, Presidio may go on using that after a change.
            for source in {pattern.regex, getattr(pattern.compiled_regex, "pattern", pattern.regex)}
        ]
        # Users' patterns may use syntax that RE2 would read in another way.
        candidates = [
            row
            for row, (index, pattern) in enumerate(self._patterns)
            if _is_predefined(recognizers[index], pattern.pattern)
            and _accepts_substitutes(pattern.pattern)
        ]
        self._automaton, supported = _compile_automaton(
            tuple(self._patterns[row][1].pattern for row in candidates)
        )
        self._automaton_rows = [candidates[position] for position in supported]
        self._other_rows = sorted(set(range(len(self._patterns))) - set(self._automaton_rows))
        self._unscreened_indices = {self._patterns[row][0] for row in self._other_rows}

    def select(self, texts: Iterable[str]) -> list[Any]:
        """Return the recognizers that may have a match in any of `texts`, in their order."""
        substituted = {text: _substitute_characters(text) for text in texts if self._patterns}
        matching: dict[int, set[str]] = {}
        for text, ascii_text in substituted.items():
            hits = None if ascii_text is None else self._automaton.Match(ascii_text)
            rows = [self._automaton_rows[hit - 1] for hit in hits or () if hit]
            # The first pattern is empty, so no hit at all means that the automaton failed.
            for row in self._other_rows if hits else range(len(self._patterns)):
                if self._patterns[row][1].search(text, timeout=_get_timeout()):
                    rows.append(row)
            for index, pattern in map(self._patterns.__getitem__, rows):
                matching.setdefault(index, set()).add(pattern.pattern)
        return [self._narrow_recognizer(i, matching[i], substituted) for i in sorted(matching)]

    def _narrow_recognizer(self, index: int, sources: set[str], substituted: _Substituted) -> Any:
        """Return a copy of a recognizer that has only the patterns in `sources`."""
        recognizer = self._recognizers[index]
        if index in self._unscreened_indices or any(
            pattern.regex != getattr(pattern.compiled_regex, "pattern", pattern.regex)
            for pattern in recognizer.patterns
        ):
            return recognizer
        patterns = [
            copy_with(
                pattern,
                compiled_regex=_SkippingPattern(pattern.regex, substituted),
                compiled_with_flags=_DEFAULT_FLAGS,
            )
            for pattern in recognizer.patterns
            if pattern.regex in sources
        ]
        return copy_with(recognizer, patterns=patterns)


class _SkippingPattern(NamedTuple):
    """Gives the matches of `source`, but skips the text in which its relaxed form has none."""

    source: str
    substituted: _Substituted

    def finditer(self, text: str, timeout: float) -> Iterator[Any]:
        exact, ascii_text, offset = _compile_exact(self.source), self.substituted.get(text), 0
        if ascii_text is None or len(text) < _MIN_SKIPPING_CHARS:
            yield from exact.finditer(text, timeout=timeout)
            return
        for candidate in _compile_relaxed(self.source).finditer(ascii_text):
            while offset < candidate.end():
                if not (
                    match := exact.search(text, max(offset, candidate.start()), timeout=timeout)
                ):
                    return
                yield match
                offset = max(match.end(), match.start() + 1)


def _substitute_characters(text: str) -> bytes | None:
    """Return `text` as ASCII, with its offsets, or None if a character has no substitute."""
    substitutes = {}
    for character in set(_UNUSUAL.findall(text)):
        if _WORD_OR_SPACE.match(character) and not _LETTER.match(character):
            return None
        substitutes[character] = "a" if _LETTER.match(character) else _SYMBOL
    return (_UNUSUAL.sub(lambda m: substitutes[m[0]], text) if substitutes else text).encode()


def run_or_raise_timeout[Result](run: Callable[[], Result], name: str) -> Result:
    """Raise `TimeoutError` where Presidio would only log it, and return a part of the results."""
    start_time, results = time.perf_counter(), run()
    seconds = time.perf_counter() - start_time
    # The limit is on the CPU time of all threads. That clock is slow to read, so it is read only
    # in a second run, of what could have reached the limit.
    if seconds < _get_timeout() <= seconds * _CPU_COUNT:
        start_time, results = time.process_time(), run()
        seconds = time.process_time() - start_time
    if seconds >= _get_timeout():
        raise TimeoutError(f"A pattern of {name} timed out.")
    return results


def _get_timeout() -> float:
    return pattern_recognizer.REGEX_TIMEOUT_SECONDS


def _is_predefined(recognizer: Any, pattern: str) -> bool:
    classes = (k for k in type(recognizer).__mro__ if k.__module__.startswith("presidio_analyzer."))
    predefined = (item.regex for item in getattr(next(classes), "PATTERNS", ()))
    return recognizer.global_regex_flags == _DEFAULT_FLAGS and pattern in predefined


@cache
def _accepts_substitutes(pattern: str) -> bool:
    """Return whether a substitute matches wherever its character would, once relaxed."""
    pattern = _to_relaxed(pattern)
    if not pattern.isascii() or re.search(r"\\[xuUNpP]", pattern):
        return False
    negated = (atom for atom in re.findall(_ATOM, pattern) if atom.startswith("[^"))
    return all(regex.fullmatch(f"{atom}+", f"a{_SYMBOL}", _DEFAULT_FLAGS) for atom in negated)


@lru_cache(maxsize=16)
def _compile_automaton(patterns: tuple[str, ...]) -> tuple[Any, list[int]]:
    """Return the automaton, and the indices of the `patterns` that RE2 has the syntax for."""
    options = re2.Options()
    options.log_errors, options.max_mem = False, 64 << 20
    automaton, supported = re2.Set.SearchSet(options), []
    automaton.Add("")
    for index, pattern in enumerate(patterns):
        try:
            automaton.Add(_to_relaxed(pattern))
            supported.append(index)
        except re2.error:
            continue
    automaton.Compile()
    return automaton, supported


@cache
def _compile_exact(pattern: str) -> Any:
    return regex.compile(pattern, _DEFAULT_FLAGS)


@cache
def _compile_relaxed(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2.compile(_to_relaxed(pattern).encode(), options)


def _to_relaxed(pattern: str) -> str:
    return f"(?ims){_UNSUPPORTED_SYNTAX.sub(_relax_syntax, pattern)}"


def _relax_syntax(part: Any) -> str:
    """Return what matches at least as much, with no lookaround, back reference or high count."""
    if part["count"]:
        return f"{part['count']}}}"
    return "(?:)" if part["look"] else "(?:.*)" if part["reference"] else str(part[0])
