"""An analyzer's patterns alone. They also read what a view has changed, so it hides nothing."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

from presidio_analyzer import AnalyzerEngine, PatternRecognizer, RecognizerResult
from presidio_analyzer.context_aware_enhancers import CompositeContextAwareEnhancer
from presidio_analyzer.predefined_recognizers import PhoneRecognizer

from spacy_piigate import Stats
from spacy_piigate.data.cells import Column
from spacy_piigate.gate.entities import PII
from spacy_piigate.ranges import Range, merge_ranges

from ..engine import GatedAnalyzerEngine
from ..proxies import copy_with
from .analysis import analyze_texts

_LINE = re.compile(r".+\n*")


class Patterns:
    """`request` holds arguments of `analyze`."""

    def __init__(self, analyzer: AnalyzerEngine, language: str, **request: Any) -> None:
        self._full_analyzer, self._language, self._request = analyzer, language, request
        requested = request.get("entities") or getattr(analyzer, "entities", ())
        self._requested = [entity for entity in requested if entity != PII]
        self._recognizers = [
            recognizer
            for recognizer in analyzer.registry.get_recognizers(language, all_fields=True)
            if isinstance(recognizer, PatternRecognizer | PhoneRecognizer)
        ]
        supported = {name for r in self._recognizers for name in r.supported_entities}
        self.types = sorted(filter(self.is_requested, supported))
        self._has_custom = any(
            ".predefined_recognizers." not in type(r).__module__ for r in self._recognizers
        )

    def is_requested(self, entity_type: str) -> bool:
        return not self._requested or entity_type in self._requested

    def analyze(
        self, texts: Sequence[str], contexts: Sequence[Column]
    ) -> list[list[RecognizerResult]]:
        if not texts or not self.types:
            return [[] for _ in texts]
        request = {**self._request, "entities": self.types}
        return analyze_texts(self._analyzer, texts, self._language, contexts, **request)

    def find_changed_ranges(self, text: str, view_text: str) -> list[Range]:
        """Return the lines of `text` that `view_text` lacks, with the line on each side.

        A custom pattern may span any number of lines, so with one that is all of `text`.
        """
        if text == view_text:
            return []
        if self._has_custom or "\n" not in text:
            return [(0, len(text))]
        unchanged, lines = set(_LINE.findall(view_text)), list(_LINE.finditer(text))
        ranges = (
            (lines[max(index - 1, 0)].start(), lines[min(index + 1, len(lines) - 1)].end())
            for index, line in enumerate(lines)
            if line[0] not in unchanged
        )
        return merge_ranges(ranges, len(text))

    @cached_property
    def _analyzer(self) -> AnalyzerEngine:
        """It shares the models of the full analyzer, but not its registry or its counters."""
        analyzer = self._full_analyzer
        if isinstance(analyzer, GatedAnalyzerEngine):
            analyzer = analyzer.copy_with_settings(add_gate_entities=False)
        changes = {
            "registry": copy_with(analyzer.registry, recognizers=self._recognizers),
            "stats": Stats(),
        }
        thresholds = [self._request.get("score_threshold"), analyzer.default_score_threshold]
        # Context words take most of the time, and matter only for a score that is too low.
        if not (
            self._has_custom
            or any(thresholds)
            or any(r.score_thresholds for r in self._recognizers)
        ):
            changes["context_aware_enhancer"] = CompositeContextAwareEnhancer([])
        return cast(AnalyzerEngine, copy_with(analyzer, **changes))
