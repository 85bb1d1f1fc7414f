"""Stock's context scores, in linear time and with as little tagging as they need.

Presidio raises a pattern's score if a context word is in the lemma of a nearby keyword. Where every
lemma that those words could get gives the same score, the tagger does not run. Elsewhere it runs on
the words around the hit. A context phrase is looked for only in a text that may hold all its words.
"""

import copy
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from presidio_analyzer import RecognizerResult
from presidio_analyzer.context_aware_enhancers import (
    CompositeContextAwareEnhancer,
    LemmaContextAwareEnhancer,
    PhraseContextAwareEnhancer,
)
from presidio_analyzer.nlp_engine import NlpArtifacts
from spacy.tokens import Doc

from spacy_piigate.ranges import Range, merge_ranges

from .. import _compat
from ..results import get_recognizer_id
from .lemmas import SparseTagger

_STOCK_ENHANCERS = (LemmaContextAwareEnhancer, PhraseContextAwareEnhancer)
# A lemma can be a stop word where its word is not, which makes Presidio look further.
_EXTRA_KEYWORDS = 1


class LemmaSource(Protocol):
    """A text whose tokens and lemmas are computed on demand."""

    text: str

    def get_words(self) -> Doc: ...

    def get_tagged_artifacts(self) -> NlpArtifacts: ...

    def get_sparse_tagger(self) -> SparseTagger | None:
        """Return None if `get_tagged_artifacts` costs no more."""


class _Hit(NamedTuple):
    """The offset of a result, and the context words of its recognizer."""

    start: int
    context: tuple[str, ...]


def get_stock_enhancers(analyzer: Any) -> list[Any] | None:
    """Return the enhancers of `analyzer` in order, or None if any part of that step is custom."""
    if not _compat.inherits_context_step(analyzer):
        return None
    outer = analyzer.context_aware_enhancer
    enhancers = outer.enhancers if type(outer) is CompositeContextAwareEnhancer else [outer]
    return enhancers if all(type(enhancer) in _STOCK_ENHANCERS for enhancer in enhancers) else None


def enhance(
    enhancers: Sequence[Any],
    source: LemmaSource | None,
    explains: bool,
    raw_results: list[RecognizerResult],
    nlp_artifacts: NlpArtifacts,
    **request: Any,
) -> list[RecognizerResult]:
    """Return what `enhancers` would. With `explains`, each names the same context word too."""
    results = list(raw_results)
    contexts = {recognizer.id: recognizer.context for recognizer in request["recognizers"]}
    # By index, the results that no enhancer has raised yet.
    hits = {
        index: _Hit(result.start, tuple(map(str.lower, context)))
        for index, result in enumerate(results)
        if (context := contexts.get(get_recognizer_id(result)))
    }
    for enhancer in enhancers:
        artifacts, indices = nlp_artifacts, []
        if not isinstance(enhancer, PhraseContextAwareEnhancer) and hits:
            keywords = _get_keywords(enhancer, source, artifacts, hits.values(), explains)
            indices = [i for i in hits if request["context"] or hits[i] not in keywords.unsupported]
            enhancer = _compat.with_word_finder(enhancer, keywords.find_surrounding)
        elif indices := _select_for_phrases(source, hits, request["text"]):
            selected = [hits[index] for index in indices]
            artifacts = _get_keywords(enhancer, source, artifacts, selected, True).to_artifacts()
        if copies := [copy.deepcopy(results[index]) for index in indices]:
            for raised in _compat.enhance_in_place(
                enhancer, copies, nlp_artifacts=artifacts, **request
            ):
                results[indices[raised]] = copies[raised]
                del hits[indices[raised]]
    return results


def _get_keywords(
    enhancer: Any,
    source: LemmaSource | None,
    artifacts: NlpArtifacts,
    hits: Iterable[_Hit],
    is_exact: bool,
) -> _Keywords:
    if source and (tagger := source.get_sparse_tagger()):
        return _SparseKeywords(enhancer, source, tagger, hits, is_exact)
    return _Keywords(enhancer, source.get_tagged_artifacts() if source else artifacts)


def _select_for_phrases(
    source: LemmaSource | None, hits: Mapping[int, _Hit], text: str
) -> list[int]:
    """Return the indices of the `hits` that a phrase such as "health authority" may raise."""
    phrases = {
        context: [words for words in map(_compat.split_phrase, context) if len(words) > 1]
        for context in {hit.context for hit in hits.values()}
    }
    if not any(phrases.values()):
        return []
    may_occur = _build_word_predicate(source, text)
    possible = {
        context for context in phrases if any(all(map(may_occur, p)) for p in phrases[context])
    }
    return [index for index, hit in hits.items() if hit.context in possible]


def _build_word_predicate(source: LemmaSource | None, text: str) -> Callable[[str], bool]:
    """Return a test of whether a word could be in `text`, as it stands or as a lemma."""
    if not (source and (tagger := source.get_sparse_tagger()) and tagger.bounds):
        return lambda word: True
    words = {token.lower_ for token in source.get_words()}
    lemmas = {lemma for word in words for lemma in tagger.bounds.get_lemmas(word)}
    return lambda word: not word.isalnum() or word in lemmas or bool(re.search(word, text, re.I))


class _Keywords:
    """The keywords around any offset, from artifacts that have all their lemmas."""

    # The hits that certainly have no context word beside them.
    unsupported: Collection[_Hit] = ()

    def __init__(self, enhancer: Any, artifacts: NlpArtifacts) -> None:
        self._enhancer, self._lemmas = enhancer, artifacts.lemmas
        self._keywords, self._doc = set(artifacts.keywords), artifacts.tokens
        pairs = zip(artifacts.tokens_indices, self._doc or (), strict=False)
        self._ends = [start + len(token) for start, token in pairs]

    def to_artifacts(self) -> Any:
        """Return all that Presidio's phrase enhancer reads."""
        starts = [end - len(token) for end, token in zip(self._ends, self._doc or (), strict=False)]
        return SimpleNamespace(
            tokens=self._doc, tokens_indices=starts, lemmas=self._lemmas, keywords=self._keywords
        )

    def find_surrounding(self, start: int, **_: Any) -> list[str]:
        token_index = bisect_right(self._ends, start)
        return _compat.get_surrounding_words(
            self._enhancer, token_index, self._lemmas, self._keywords
        )


class _WordInfo(NamedTuple):
    possible_lemmas: set[str]
    possible_keywords: set[str]
    is_certain_keyword: bool


class _SparseKeywords(_Keywords):
    """It is its own list of lemmas and set of keywords, and computes each entry on demand."""

    def __init__(
        self,
        enhancer: Any,
        source: LemmaSource,
        tagger: SparseTagger,
        hits: Iterable[_Hit],
        is_exact: bool,
    ) -> None:
        self._enhancer, self._source, self._doc = enhancer, source, source.get_words()
        self._lemmas: Any = self
        self._keywords: Any = self
        self._ends = self._doc.to_array(["IDX", "LENGTH"]).sum(axis=1).tolist()
        self._bounds = None if is_exact else tagger.bounds
        self._word_infos: dict[str, _WordInfo] = {}
        self.unsupported, undecided = set(), list[Range]()
        for hit in dict.fromkeys(hits):
            index = bisect_right(self._ends, hit.start)
            sides = (
                self._scan(
                    range(min(index, len(self) - 1), -1, -1),
                    enhancer.context_prefix_count,
                    hit.context,
                ),
                self._scan(range(index, len(self)), enhancer.context_suffix_count, hit.context),
            )
            if not any(sides):
                self.unsupported.add(hit)
            if True not in sides:
                undecided += [(min(s[0], s[-1]), max(s[0], s[-1]) + 1) for s in sides if s]
        self._known_lemmas: dict[int, str] = {}
        if undecided and tagger.nlp:
            self._known_lemmas = tagger.lemmatize(self._doc, merge_ranges(undecided, len(self)))
        elif undecided:
            self._known_lemmas = dict(enumerate(source.get_tagged_artifacts().lemmas))

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, token_index: int) -> str:
        if token_index in self._known_lemmas:
            return self._known_lemmas[token_index]
        # Where the bounds have decided a score, the word itself is as good as any of its lemmas.
        if self._bounds:
            return str(self._doc[token_index].lower_)
        return self._source.get_tagged_artifacts().lemmas[token_index]

    def __contains__(self, lemma: str) -> bool:
        return self._is_keyword(lemma) or lemma in self._colon_parts

    @cached_property
    def _colon_parts(self) -> set[str]:
        """Presidio splits keywords at colons, which can make a keyword of a stop word elsewhere."""
        offsets = (colon.start() for colon in re.finditer(":", self._source.text))
        words = {self._doc[bisect_right(self._ends, offset)].lower_ for offset in offsets}
        return {part for word in filter(self._is_content, words) for part in word.split(":")}

    def _is_content(self, lemma: str) -> bool:
        lexeme = self._doc.vocab[lemma]
        return not (lexeme.is_stop or lexeme.is_punct or lemma == "be")

    def _is_keyword(self, lemma: str) -> bool:
        return ":" not in lemma and self._is_content(lemma)

    def _describe_word(self, word: str) -> _WordInfo:
        lemmas = self._bounds.get_lemmas(word) if self._bounds else {word}
        if (keywords := set(filter(self._is_keyword, lemmas))) == lemmas:
            return _WordInfo(lemmas, keywords, True)
        return _WordInfo(lemmas, keywords | (lemmas & self._colon_parts), False)

    def _scan(self, token_indices: range, count: int, context: tuple[str, ...]) -> Any:
        """Return whether `count` keywords hold a context word, or the tokens that decide."""
        is_undecided, certain_count, possible_count = self._bounds is None, 0, 0
        for length, token_index in enumerate(token_indices, 1):
            if (word := self._doc[token_index].lower_) not in self._word_infos:
                self._word_infos[word] = self._describe_word(word)
            lemmas, keywords, is_keyword = self._word_infos[word]
            if self._bounds and keywords and self._has_context_word(keywords, context):
                is_undecided, is_in_range = True, is_keyword and possible_count <= count
                if is_in_range and all(
                    self._has_context_word([lemma], context) for lemma in lemmas
                ):
                    return True
            certain_count += is_keyword
            possible_count += bool(keywords)
            if certain_count > count + _EXTRA_KEYWORDS * (self._bounds is None):
                return is_undecided and token_indices[:length]
        return is_undecided and token_indices

    def _has_context_word(self, lemmas: Any, context: tuple[str, ...]) -> bool:
        if self._enhancer.context_matching_mode == "whole_word":
            return any(word in lemmas for word in context)
        return any(map("\0".join(lemmas).__contains__, context))
