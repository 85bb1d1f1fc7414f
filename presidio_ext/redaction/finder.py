"""Finds what to mask in cells: in their views, and with patterns in the text as it was written."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from presidio_analyzer import AnalyzerEngine, RecognizerResult
from presidio_analyzer.predefined_recognizers import SpacyRecognizer
from presidio_analyzer.text_normalizers import NormalizedText

from spacy_piigate.data.cells import Cell, Column
from spacy_piigate.data.column_names import is_known_name
from spacy_piigate.gate.entities import DEFAULT_ENTITIES
from spacy_piigate.ranges import build_coverage_mask, merge_ranges

from ..gating.gate_entities import RECOGNIZER_NAME as _GATE
from ..gating.recognizers import has_model
from . import keys, numbers
from .alignment import iter_outside
from .analysis import analyze_texts
from .patterns import Patterns
from .view import View

_FIELD_NAME = re.compile(r"\b(\w++)=")


class Finding(NamedTuple):
    """Its offsets are in the decoded text of a view."""

    start: int
    end: int
    entity_type: str
    score: float
    recognizer: str

    @classmethod
    def from_result(cls, result: RecognizerResult, start: int, end: int) -> Finding:
        name = (result.recognition_metadata or {}).get(RecognizerResult.RECOGNIZER_NAME_KEY, "")
        return cls(start, end, result.entity_type, float(result.score), name)

    def with_range(self, start: int, end: int) -> Finding:
        return Finding(start, end, *self[2:])


class _Field(NamedTuple):
    """A key or a number: a whole cell, or part of the JSON within one."""

    start: int
    end: int
    kind: str
    column: Column


class Finder:
    """`request` holds arguments of `analyze`."""

    def __init__(self, analyzer: AnalyzerEngine, language: str, **request: Any) -> None:
        self._analyzer, self._language, self._request = analyzer, language, request
        self._patterns = Patterns(analyzer, language, **request | {"ad_hoc_recognizers": None})
        recognizers: list[Any] = analyzer.registry.get_recognizers(language, all_fields=True)
        self._model_names = {_GATE}.union(
            r.name for r in recognizers if isinstance(r, SpacyRecognizer) or has_model(r, ())
        )

    def find(self, cells: Sequence[Cell], views: Sequence[View]) -> list[list[Finding]]:
        findings: list[list[Finding]] = [[] for _ in cells]
        self._analyze_views(cells, views, findings)
        self._analyze_with_patterns(cells, views, findings)
        fields = list(map(_list_fields, cells, views, strict=True))
        possible_names = keys.select_possible_names(
            view.decoded.text[field.start : field.end]
            for view, cell_fields, cell_findings in zip(views, fields, findings, strict=True)
            for finding in (cell_findings if cell_fields else ())
            if finding.recognizer in self._model_names
            and (field := _get_field(cell_fields, finding))
            and field.kind == "key"
        )
        return [
            self._select(*row, possible_names) if row[1] or row[2] else []
            for row in zip(views, fields, findings, strict=True)
        ]

    def _analyze_views(
        self, cells: Sequence[Cell], views: Sequence[View], findings: list[list[Finding]]
    ) -> None:
        jobs = [
            (i, views[i].normalized.text) for i, cell in enumerate(cells) if cell.kind != "number"
        ]
        respelled = ((i, keys.spell_as_name(text)) for i, text in jobs if cells[i].kind == "key")
        jobs += [(index, text) for index, text in respelled if text]
        texts, contexts = [text for _, text in jobs], [cells[i].column[-2:] for i, _ in jobs]
        results = analyze_texts(self._analyzer, texts, self._language, contexts, **self._request)
        for (index, _), text_results in zip(jobs, results, strict=True):
            view = views[index]
            for finding in _iter_findings(text_results, view.normalized, 0, view):
                for start, end in view.split_range(*finding[:2], view.separators):
                    if not (
                        finding.entity_type in DEFAULT_ENTITIES
                        and _is_plain_field(view, start, end)
                    ):
                        findings[index].append(finding.with_range(start, end))

    def _analyze_with_patterns(
        self, cells: Sequence[Cell], views: Sequence[View], findings: list[list[Finding]]
    ) -> None:
        jobs: list[tuple[int, NormalizedText, int, int]] = []
        type_names = " ".join(self._patterns.types)
        for index, (cell, view) in enumerate(zip(cells, views, strict=True)):
            if cell.kind == "number" and not numbers.is_exempt(cell.text, cell.column, type_names):
                jobs.append((index, view.source, 0, len(cell.text)))
            for aligned in {text.text: text for text in (view.source, view.decoded)}.values():
                ranges = self._patterns.find_changed_ranges(aligned.text, view.normalized.text)
                jobs += ((index, aligned, start, end) for start, end in ranges)
        texts = [aligned.text[start:end] for _, aligned, start, end in jobs]
        results = self._patterns.analyze(texts, [cells[index].column[-2:] for index, *_ in jobs])
        for (index, aligned, offset, _), text_results in zip(jobs, results, strict=True):
            findings[index] += _iter_findings(text_results, aligned, offset, views[index])

    def _select(
        self, view: View, fields: list[_Field], findings: list[Finding], possible_names: set[str]
    ) -> list[Finding]:
        """Apply what keys say, and drop each finding of the gate that the others cover."""
        text = view.decoded.text
        selected = [
            f for f in findings if self._is_valid(text, f, _get_field(fields, f), possible_names)
        ]
        for start, end, kind, column in fields:
            entity_type = kind == "number" and numbers.get_type_by_key(text[start:end], column)
            if entity_type and self._patterns.is_requested(entity_type):
                selected.append(Finding(start, end, entity_type, 1.0, "key"))
        others = [finding for finding in selected if finding.recognizer != _GATE]
        if len(others) == len(selected):
            return others
        mask = build_coverage_mask((finding[:2] for finding in others), len(text))
        # An address that runs over a name must not take the name's type and operator.
        persons = merge_ranges((f[:2] for f in others if f.entity_type == "PERSON"), len(text))
        return others + [
            finding.with_range(start, end)
            for finding in selected
            if finding.recognizer == _GATE
            for start, end in view.split_range(
                *finding[:2], persons if finding.entity_type == "LOCATION" else []
            )
            if not all(mask[start:end])
        ]

    def _is_valid(
        self, text: str, finding: Finding, field: _Field | None, possible_names: set[str]
    ) -> bool:
        if field is None:
            return True
        value, is_model = text[field.start : field.end], finding.recognizer in self._model_names
        if field.kind == "number":
            return not (is_model or numbers.is_exempt(value, field.column, finding.entity_type))
        if is_model:
            return value in possible_names or not (
                keys.IDENTIFIER.fullmatch(value) or is_known_name(value)
            )
        return finding.entity_type != "URL" or not keys.is_false_url(
            value, finding.end - field.start
        )


def _iter_findings(
    results: list[RecognizerResult], aligned: NormalizedText, offset: int, view: View
) -> Iterator[Finding]:
    """Convert `results` for the text of `aligned` from `offset` on."""
    for result in results:
        start, end = offset + result.start, offset + result.end
        # Presidio takes all of `user=ana@example.org` for an address.
        if result.entity_type == "EMAIL_ADDRESS":
            while (field := _FIELD_NAME.match(aligned.text, start, end)) and is_known_name(
                field[1]
            ):
                start = field.end()
        if start < end and (span := view.decoded.to_normalized(*aligned.to_original(start, end))):
            yield Finding.from_result(result, *span)


def _list_fields(cell: Cell, view: View) -> list[_Field]:
    fields = [
        _Field(token.start, token.end, token.kind, cell.column + token.column)
        for token in view.json_tokens
        if token.kind in ("key", "number")
    ]
    if cell.kind in ("key", "number") and not fields:
        return [_Field(0, len(view.decoded.text), cell.kind, cell.column)]
    return sorted(fields)


def _get_field(fields: list[_Field], finding: Finding) -> _Field | None:
    """Return the field that contains `finding`, if any."""
    index = bisect_right(fields, finding.start, key=lambda field: field.start) - 1
    return fields[index] if index >= 0 and finding.end <= fields[index].end else None


def _is_plain_field(view: View, start: int, end: int) -> bool:
    """Between separators, a NER takes `7` for an age and `INFO` for a nationality."""
    words, around = view.decoded.text[start:end], (start - 1, end + 1)
    is_plain = len(words) < 4 if words.isdigit() else is_known_name(words) and not words.istitle()
    return is_plain and list(iter_outside(*around, view.separators)) != [around]
