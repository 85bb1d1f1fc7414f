"""Counts a gated run's losses and gains relative to a stock run, on one text."""

import re
from collections import Counter
from collections.abc import Iterator

from spacy_piigate.data.labelled import Labelled, Span
from spacy_piigate.gate.audit import AuditFinding, find_uncovered
from spacy_piigate.gate.entities import NAME_TYPES
from spacy_piigate.ranges import build_coverage_mask, overlaps_any

from .workloads import AnalyzerResults

_WORD = re.compile(r"\w+")
_NER_RECOGNIZERS = ("SpacyRecognizer", "TransformersRecognizer", None)


def is_name(span: Span) -> bool:
    """Return whether `span` is a location or a person, excluding roles such as "the Borrower"."""
    return span.entity == "LOCATION" or (span.entity == "PERSON" and span.counts is not False)


def iter_span_losses(
    row: Labelled, before: AnalyzerResults, after: AnalyzerResults
) -> Iterator[tuple[Span, bool]]:
    """Yield each labelled span that `before` overlaps, and whether `after` uncovers a word."""
    text = row.record.text
    # Only spaCy reports organizations. Presidio would not mask a name with that label.
    before_mask, after_mask = (
        build_coverage_mask(
            ((r.start, r.end) for r in results if r.entity_type != "ORGANIZATION"), len(text)
        )
        for results in (before, after)
    )
    for span in row.spans or ():
        words = [slice(*word.span()) for word in _WORD.finditer(text, span.start, span.end)]
        if (span.counts or is_name(span)) and (
            covered := [w for w in words if any(before_mask[w])]
        ):
            yield span, not all(any(after_mask[word]) for word in covered)


def count_losses(row: Labelled, stock: AnalyzerResults, gated: AnalyzerResults) -> Counter[str]:
    """Count losses: `labelled` is all labelled PII and places, `names` its persons and places."""
    counts: Counter[str] = Counter()
    for span, is_lost in iter_span_losses(row, stock, gated):
        for kind in ["labelled", "names"] if is_name(span) else ["labelled"]:
            counts[kind] += 1
            counts[f"{kind}_lost"] += is_lost
    gains = iter_span_losses(row, gated, stock)
    counts["names_gained"] = sum(is_gained for span, is_gained in gains if is_name(span))
    before, after = (
        [AuditFinding(r.start, r.end, r.entity_type) for r in f] for f in (stock, gated)
    )
    counts["findings"] = len(before)
    counts["findings_lost"] = len(find_uncovered(row.record.text, before, after))
    counts["findings_gained"] = len(find_uncovered(row.record.text, after, before))
    if row.spans is not None:
        labelled = [(span.start, span.end) for span in row.spans]
        text = row.record.text
        is_labelled = build_coverage_mask(labelled, len(text))
        for side, results in (("stock", before), ("gated", after)):
            names = [f for f in results if f.entity in NAME_TYPES]
            is_masked = build_coverage_mask((name[:2] for name in names), len(text))
            counts[f"{side}_unlabelled_words"] = sum(
                any(is_masked[start:end]) and not any(is_labelled[start:end])
                for start, end in map(re.Match.span, _WORD.finditer(text))
            )
            counts[f"{side}_false_alarms"] = sum(
                not overlaps_any(labelled, f.start, f.end) for f in names
            )
    counts["pattern_scores_changed"] = _count_changed_scores(stock, gated)
    return counts


def _count_changed_scores(stock: AnalyzerResults, gated: AnalyzerResults) -> int:
    before, after = (
        {
            (result.start, result.end, result.entity_type): result.score
            for result in results
            if (result.recognition_metadata or {}).get("recognizer_name") not in _NER_RECOGNIZERS
        }
        for results in (stock, gated)
    )
    return sum(before[key] != after[key] for key in before.keys() & after.keys())
