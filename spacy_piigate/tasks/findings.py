"""Scores each labelled finding by the rule that the deployed gate applies."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..batching import iter_batches
from ..data.labelled import Labelled, Span, compute_fingerprint
from ..errors import GateError
from ..gate.entities import PII, POLICY_TYPES
from ..gate.rule import scale_odds
from ..gate.spans import score_spans
from ..gate.type_resolver import TypeResolver
from ..ranges import build_loss_predicate, overlaps_any
from ..scorers.base import FloatArray
from .review import ReviewItem
from .scores import compute_min_by_record

_EPSILON = 1e-12
# The approximate relative difference of a score between batches.
_BATCH_NOISE = 1e-4


class ScoredFinding(NamedTuple):
    """`score` is P(PII) if `uses_policy`, and otherwise is 0.5 at the type's threshold."""

    score: float
    entity: str
    uses_policy: bool
    key: str
    text_hash: int
    group: int


class FindingScores:
    """Stores scores only, except for the context of the `review_size` lowest-scoring findings."""

    def __init__(
        self, resolver: TypeResolver, entities: Collection[str] | None, review_size: int = 0
    ) -> None:
        self.resolver, self._entities, self._review_size = resolver, entities or (), review_size
        self.types = resolver.resolve_entities(entities)
        self.thresholds = resolver.gate.get_thresholds(self.types)
        self._has_head = not resolver.gate.scorer.is_token_level
        if self._has_head:
            self.thresholds.pop(PII, None)
        self.scored: list[ScoredFinding] = []
        self._review_heap: list[tuple[float, ReviewItem]] = []
        self.unlabelled_rows = 0
        self.is_weighted = False

    def get_required_spans(self, row: Labelled) -> list[Span]:
        """Return the spans that must not be lost. A PII row without spans counts as one span."""
        spans = [span for span in row.spans or () if self._is_required(span)]
        # A span that a pattern also masks, such as a URL tagged as a person, cannot be lost.
        masked = [(s.start, s.end) for s in row.spans or () if s.gated is False and s.counts]
        if masked:
            needs_ner = build_loss_predicate(row.record.text, masked)
            spans = [span for span in spans if not span.gated or needs_ner(span.start, span.end)]
        if row.pii and not any(span.counts for span in row.spans or ()):
            return [*spans, Span(0, len(row.record.text), PII, True, PII, None)]
        return spans

    def _is_required(self, span: Span) -> bool:
        if PII in self.types:
            return bool(span.counts)
        # Patterns always run. Some corpora label "the Borrower" as a person with `counts` false.
        is_real = span.counts is not False or span.entity not in POLICY_TYPES
        return (
            (is_real if span.gated is None else span.gated)
            and self.resolver.resolve_type(span.label) in self.types
            and not self.resolver.is_waived(span.label, self._entities)
        )

    def add_rows(self, rows: Iterable[Labelled]) -> None:
        for batch in iter_row_batches(rows):
            self.unlabelled_rows += sum(row.pii is None and not row.spans for row in batch)
            self.is_weighted |= any(row.is_weighted for row in batch)
            seen_keys = {finding.key for _, finding in self._review_heap}
            for row, span, uses_policy, score in self._iter_scores(batch):
                text, entity = row.record.text, self.resolver.resolve_type(span.label)
                review_item = ReviewItem.from_text(text, span.start, span.end, span.label)
                key = review_item.key
                self.scored.append(
                    ScoredFinding(
                        score, entity, uses_policy, key, compute_fingerprint(text), row.group
                    )
                )
                if self._review_size and score < 1 and key not in seen_keys:
                    seen_keys.add(key)
                    heapq.heappush(self._review_heap, (-score, review_item))
                    if len(self._review_heap) > self._review_size:
                        heapq.heappop(self._review_heap)

    @staticmethod
    def compute_record_scores(
        findings: Iterable[ScoredFinding], false_alarms: Collection[str] = ()
    ) -> FloatArray:
        """Return each record's minimum score, which decides a leak. False alarms score 1."""
        rows = [(1.0 if f.key in false_alarms else f.score, f.text_hash, f.group) for f in findings]
        return compute_min_by_record(*zip(*rows, strict=True)) if rows else np.empty(0)

    def get_lowest_scoring(self) -> list[ReviewItem]:
        """Return the findings to review, in ascending order of score."""
        return [finding for _, finding in sorted(self._review_heap, reverse=True)]

    def _iter_scores(self, rows: list[Labelled]) -> Iterator[tuple[Labelled, Span, bool, float]]:
        gate, jobs = self.resolver.gate, []
        for row in rows:
            spans = self.get_required_spans(row)
            if gate.unit == "passage" and any(span.label == PII for span in spans):
                raise GateError(
                    f"{row.record.location} holds PII but has no span to say in which passage. "
                    "Add spans, as `piigate compare -o` does, or use --unit document."
                )
            # A head is calibrated on its entire policy, regardless of the requested types.
            counted = [span for span in row.spans or () if self._has_head and span.counts]
            jobs += [(row, span) for span in dict.fromkeys([*spans, *counted])]
        texts = list(dict.fromkeys(row.record.text for row, _ in jobs))
        text_indices = {text: text_index for text_index, text in enumerate(texts)}
        locations = [(text_indices[row.record.text], span.start, span.end) for row, span in jobs]
        score = self._score_spans if gate.unit == "span" else self._score_segments
        table = score(texts, locations)
        odds = np.clip(table, _EPSILON, 1 - _EPSILON)
        odds /= 1 - odds
        outputs, margins = gate.scorer.outputs, np.zeros(len(jobs))
        for name, threshold in self.thresholds.items():
            threshold_odds = max(threshold, _EPSILON) / max(1 - threshold, _EPSILON)
            margins = np.maximum(margins, odds[:, outputs.index(name)] / threshold_odds)
        for (row, span), scores, margin in zip(jobs, table, margins.tolist(), strict=True):
            if span.label == PII or (self._has_head and span.counts):
                yield row, span, True, float(scores[0])
            if span.label != PII and (
                not self._has_head or self.resolver.resolve_type(span.label) in self.thresholds
            ):
                yield row, span, False, 1.0 if scores.min() == 1 else margin / (1 + margin)

    def _score_spans(
        self, texts: list[str], locations: Sequence[tuple[int, int, int]]
    ) -> FloatArray:
        gate = self.resolver.gate
        table = score_spans(gate.scorer, texts, locations)
        # With no types requested, the decisions flag only unsupported text.
        unsupported = [decision.ranges for decision in gate.decide_types(texts, ())]
        table[[overlaps_any(unsupported[index], start, end) for index, start, end in locations]] = 1
        return table

    def _score_segments(
        self, texts: list[str], locations: Sequence[tuple[int, int, int]]
    ) -> FloatArray:
        gate = self.resolver.gate
        segments = list(gate.iter_segments(texts))
        scores = gate.score_types([text for _, _, text in segments])
        # The last column is the language check, which the other scores already reflect.
        columns = np.array([scores.get(name, scores[PII]) for name in gate.scorer.outputs]).T
        rows_by_text: list[list[int]] = [[] for _ in texts]
        for row, (text_index, _, _) in enumerate(segments):
            rows_by_text[text_index].append(row)
        table = np.zeros((len(locations), len(gate.scorer.outputs)))
        for location_index, (text_index, start, end) in enumerate(locations):
            overlapping = [
                row
                for row in rows_by_text[text_index]
                if overlaps_any([segments[row][1]], start, end)
            ]
            table[location_index] = columns[overlapping].max(axis=0, initial=0)
        return table


def remove_calibration(resolver: TypeResolver) -> TypeResolver:
    """Drop the gate's calibration, and default its PII threshold so that a head can decide."""
    gate = replace(resolver.gate, calibration=None)
    return replace(resolver, gate=replace(gate, thresholds={PII: 0.5, **gate.thresholds}))


def subtract_noise_margin(threshold: float) -> float:
    """Lower `threshold` so that the finding that set it is flagged in every batch."""
    return scale_odds(threshold, 0.5, 0.5 - _BATCH_NOISE)


def iter_row_batches(rows: Iterable[Labelled]) -> Iterator[list[Labelled]]:
    return iter_batches(rows, 1024, lambda row: len(row.record.text), 2_000_000)
