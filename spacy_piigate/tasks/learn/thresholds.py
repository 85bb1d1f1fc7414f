"""Computes a learned gate's thresholds, guarantee and report from the held-out records."""

from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...data.labelled import Labelled
from ...gate.entities import NON_IDENTIFYING_LABELS, PII
from ...gate.guarantee import (
    MISS_RATES,
    compute_loss_bound_threshold,
    compute_min_records,
    compute_miss_rate_threshold,
    compute_upper_bound,
)
from ...gate.rule import Gate, scale_odds
from ...gate.type_resolver import TypeResolver
from ...ranges import Range, overlaps_any
from ..findings import FindingScores, subtract_noise_margin
from ..review import Reviewer, run_review
from ..text_sample import TextSample
from ..verdict import build_examined_verdict
from .forms import AS_WRITTEN, FORMS, transform_row

# The default is high because the least predictable findings are mostly false alarms.
_DEFAULT_LOSS_BOUND = 0.05
# Fewer records give a looser confidence bound, so a type's default rises below this count.
_SUFFICIENT_RECORDS, RARE_LOSS_BOUND = 160, 0.1
# By default, thresholds are then lowered while the examined ratio stays within these limits.
_MAX_EXAMINED_GROWTH, _MAX_EXAMINED_RATIO = 2, 0.5
_ODDS_FACTORS = [2 ** (-step / 3) for step in range(48)]
# If none of these is precise enough, the last applies: accepting nothing would lose more names.
_ACCEPT_THRESHOLDS, _MAX_ACCEPT_ERROR_RATE = (0.9, 0.95, 0.98, 0.99, 0.995, 0.999), 0.1
_LOSS_BOUND_GUARANTEE = (
    "for each type, a record like these loses on average at most that type's loss bound of the "
    "teacher's findings, and at most twice that in each other form."
)
_MISS_RATE_GUARANTEE = (
    "for each type, at most the miss rate of the records like these that hold it lose a finding, "
    "and at most twice that in each other form."
)


class _FormEvaluation:
    """The held-out rows in one form, with the score of each finding in that form."""

    def __init__(
        self, gate: Gate, rows: list[Labelled], types: Sequence[str], review_size: int
    ) -> None:
        self.rows, self._types = rows, types
        self.findings: dict[str, FindingScores] = {}
        for name in types:
            resolver = TypeResolver(replace(gate, thresholds={PII: 0.5, name: 0.5}))
            self.findings[name] = FindingScores(resolver, [name], review_size // len(types))
            self.findings[name].add_rows(rows)
        self.sample = TextSample()
        deque(self.sample.observe_rows(rows), maxlen=0)

    def count_losses(self, gate: Gate) -> tuple[Counter[str], Counter[str]]:
        """Count by type the teacher's findings, and those outside the ranges sent to the NER."""
        totals: Counter[str] = Counter()
        lost: Counter[str] = Counter()
        decisions = gate.decide_types([row.record.text for row in self.rows], self._types)
        for row, decision in zip(self.rows, decisions, strict=True):
            # A window expands over an entity in its margin, which the guarantee does not count.
            ner_ranges = gate.add_ner_context(row.record.text, decision).ranges
            for span in row.spans or ():
                if span.entity in self._types:
                    totals[span.entity] += 1
                    lost[span.entity] += not overlaps_any(ner_ranges, span.start, span.end)
        return totals, lost

    def measure_ratios(self, gate: Gate) -> dict[str, float]:
        totals, lost = self.count_losses(gate)
        return {"lost_share": lost.total() / totals.total()} | self.sample.measure_ratios(
            gate, self._types
        )


class Calibrator:
    """`gate` has thresholds of 0.5, so that a finding's score is its own type's output."""

    def __init__(
        self,
        gate: Gate,
        rows: list[Labelled],
        types: Sequence[str],
        confidence: float,
        review_size: int,
    ) -> None:
        self._gate, self._types, self._confidence = gate, types, confidence
        self._forms = {
            name: _FormEvaluation(
                gate, [transform_row(row, form) for row in rows], types, review_size
            )
            for name, form in FORMS.items()
        }
        self._original = self._forms[AS_WRITTEN]
        self._record_count = len({row.group for row in rows})
        self._marks: dict[str, bool] = {}

    def run_review(self, path: Path | None, reviewer: Reviewer | None) -> None:
        lowest = [
            row
            for findings in self._original.findings.values()
            for row in findings.get_lowest_scoring()
        ]
        self._marks = run_review(lowest, path, reviewer)

    def calibrate(self, bound: float | None, is_miss_rate: bool) -> tuple[Gate, dict[str, Any]]:
        """Return the gate and its report. `is_miss_rate` applies `bound` per record (stricter)."""
        original = self._original
        record_counts = {
            n: len({f.group for f in scores.scored}) for n, scores in original.findings.items()
        }
        bounds = {
            name: bound or _get_default_bound(name, count) for name, count in record_counts.items()
        }
        gate = (
            self._calibrate_at_bounds(bounds, is_miss_rate)
            if bound
            else self._lower_within_budget(self._calibrate_at_bounds(bounds))
        )
        gate = self._choose_accept_threshold(gate)
        max_bound = max(bounds.values())
        chosen, (totals, lost) = original.measure_ratios(gate), original.count_losses(gate)
        table = [{"gate": "chosen", "loss_bound": max_bound} | chosen]
        for rate in sorted({*MISS_RATES, _DEFAULT_LOSS_BOUND}):
            if min(record_counts.values()) >= compute_min_records(rate, self._confidence):
                other_gate = self._calibrate_at_bounds(dict.fromkeys(record_counts, rate))
                if other_gate.thresholds != gate.thresholds:
                    table.append(
                        {"gate": "other", "loss_bound": rate} | original.measure_ratios(other_gate)
                    )
        examined_by_type = {
            n: original.sample.measure_ratios(gate, [n])["examined_share"] for n in self._types
        }
        return gate, {
            "held_out_records": self._record_count,
            "miss_rate" if is_miss_rate else "loss_bound": max_bound,
            "confidence": self._confidence,
            "guarantee": _MISS_RATE_GUARANTEE if is_miss_rate else _LOSS_BOUND_GUARANTEE,
            "guaranteed_types": sorted(self._types),
            "accept_threshold": gate.accept_threshold,
            "held_out": [
                {
                    "type": name,
                    "records": record_counts[name],
                    "found": totals[name],
                    "lost": lost[name],
                }
                | {"loss_bound": bounds[name], "examined_share": examined_by_type[name]}
                for name in self._types
            ],
            "forms": [
                {"form": name} | form.measure_ratios(gate) for name, form in self._forms.items()
            ],
            "reviewed": len(self._marks),
            "false_alarms": sum(not is_real for is_real in self._marks.values()),
            "at_loss_bounds": table,
            "verdict": build_examined_verdict(
                chosen["examined_share"], _build_advice(examined_by_type)
            ),
        }

    def _choose_accept_threshold(self, gate: Gate) -> Gate:
        """Select the lowest threshold at which the teacher confirms nearly all accepted spans."""
        rows, gate = self._original.rows, gate.with_accept_threshold(_ACCEPT_THRESHOLDS[0])
        decisions = gate.decide_types([row.record.text for row in rows], self._types)
        outcomes = [
            (entity.score, not overlaps_any(teacher_ranges[entity.label], *entity[:2]))
            for row, decision in zip(rows, decisions, strict=True)
            for teacher_ranges in [_group_ranges(row)]
            for entity in decision.entities
        ]
        for threshold in _ACCEPT_THRESHOLDS:
            errors = [is_error for score, is_error in outcomes if score > threshold]
            if (
                compute_upper_bound(sum(errors), len(errors), self._confidence)
                <= _MAX_ACCEPT_ERROR_RATE
            ):
                break
        return gate.with_accept_threshold(threshold)

    def _calibrate_at_bounds(self, bounds: Mapping[str, float], is_miss_rate: bool = False) -> Gate:
        thresholds = {
            n: self._compute_threshold(n, bound, is_miss_rate) for n, bound in bounds.items()
        }
        # The PII threshold is unused here, but the `threshold` setting scales the others by it.
        thresholds.setdefault(PII, min(thresholds.values()))
        return replace(self._gate, thresholds=thresholds)

    def _compute_threshold(self, name: str, bound: float, is_miss_rate: bool) -> float:
        """Return the highest threshold that satisfies the guarantee for `name` in every form."""
        # Each form has the same findings, in the same order.
        original = self._original.findings[name].scored
        is_real = [self._marks.get(finding.key, True) for finding in original]
        groups = [finding.group for finding in original]
        # Many false alarms depend on capitalization, and no gate predicts them without it. The
        # other forms therefore apply `bound` a second time, to the remaining findings.
        transformed_bound = 1 - (1 - bound) ** 2
        find_threshold = (
            compute_miss_rate_threshold if is_miss_rate else compute_loss_bound_threshold
        )
        threshold = 0.5
        for form in self._forms.values():
            pairs = zip(form.findings[name].scored, is_real, strict=True)
            scores = [finding.score if real else 1.0 for finding, real in pairs]
            form_bound = bound if form is self._original else transformed_bound
            threshold = min(threshold, find_threshold(scores, groups, form_bound, self._confidence))
        return subtract_noise_margin(threshold)

    def _lower_within_budget(self, gate: Gate) -> Gate:
        """Lower the thresholds within the budget. Lower ones always preserve the guarantee."""

        def scale_thresholds(odds: float) -> Gate:
            # Losing a label that identifies nobody is not a leak.
            sensitive = gate.thresholds.keys() - NON_IDENTIFYING_LABELS
            scaled = {
                name: scale_odds(gate.thresholds[name], 0.5, odds / (1 + odds))
                for name in sensitive
            }
            return replace(gate, thresholds={**gate.thresholds, **scaled})

        def measure_examined(odds: float) -> float:
            return self._original.sample.measure_ratios(scale_thresholds(odds), self._types)[
                "examined_share"
            ]

        max_ratio = min(_MAX_EXAMINED_GROWTH * measure_examined(1), _MAX_EXAMINED_RATIO)
        return scale_thresholds(
            _ODDS_FACTORS[max(bisect(_ODDS_FACTORS, max_ratio, key=measure_examined) - 1, 0)]
        )


def _group_ranges(row: Labelled) -> dict[str, list[Range]]:
    ranges = defaultdict(list)
    for span in row.spans or ():
        ranges[span.entity].append((span.start, span.end))
    return ranges


def _build_advice(examined_by_type: Mapping[str, float]) -> str:
    costliest, ratio = max(examined_by_type.items(), key=lambda pair: pair[1])
    return (
        f"For {costliest} alone, it reads {ratio:.0%}. Learn from more text or for fewer types, or "
        "mark false alarms with --review."
    )


def _get_default_bound(name: str, record_count: int) -> float:
    rate = min(
        round(_DEFAULT_LOSS_BOUND * max(_SUFFICIENT_RECORDS / record_count, 1), 3), RARE_LOSS_BOUND
    )
    # With so few records, a rare label would cancel the speed-up, and losing it is not a leak.
    return 2 * rate if name in NON_IDENTIFYING_LABELS and rate == RARE_LOSS_BOUND else rate
