"""Calibrates a gate's thresholds on the user's data, with a statistical guarantee."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.labelled import Labelled
from ..errors import GateError
from ..gate.entities import PII, POLICY_TYPES
from ..gate.guarantee import MISS_RATES, compute_guaranteed_threshold, compute_min_positives
from ..gate.rule import Gate, scale_odds
from ..gate.type_resolver import TypeResolver
from .findings import FindingScores, ScoredFinding, remove_calibration, subtract_noise_margin
from .review import Reviewer, run_review
from .scores import add_head_cache
from .text_sample import TextSample
from .verdict import build_examined_verdict


def calibrate(
    gate: Gate,
    rows: Iterable[Labelled],
    miss_rate: float = 0.01,
    confidence: float = 0.95,
    allow_weighted: bool = False,
    *,
    entities: Collection[str] | None = None,
    may_miss: Collection[str] = (),
    types: Mapping[str, str] | None = None,
    review: Path | None = None,
    reviewer: Reviewer | None = None,
    review_size: int = 50,
) -> Gate:
    """Return a gate on which at most `miss_rate` of similar records lose a finding.

    The guarantee holds at `confidence`, overall and for each type with enough records, so easy
    types cannot mask hard ones. The `review` file is read if it exists, and written otherwise.
    """
    compute_min_positives(miss_rate, confidence)
    resolver = remove_calibration(TypeResolver(add_head_cache(gate), may_miss, types or {}))
    findings, sample = FindingScores(resolver, entities, review_size), TextSample()
    findings.add_rows(sample.observe_rows(rows))
    if findings.is_weighted and not allow_weighted:
        raise GateError(
            "This is a weighted sample, which is for fitting. A guarantee needs a plain one: "
            "draw it again without quotas or tag weights."
        )
    _calibrate_at_rate(findings, (), miss_rate, confidence)
    marks = run_review(findings.get_lowest_scoring(), review, reviewer)
    false_alarms = {key for key, is_real in marks.items() if not is_real}
    calibrated_gate, summary = _calibrate_at_rate(findings, false_alarms, miss_rate, confidence)
    table: list[dict[str, Any]] = []
    if gate.threshold is not None:
        ratios = sample.measure_ratios(resolver.gate, findings.types)
        table.append({"gate": "present", "miss_rate": None} | ratios)
    for rate in sorted({*MISS_RATES, miss_rate}):
        if summary["positives"] >= compute_min_positives(rate, confidence):
            other_gate = _calibrate_at_rate(findings, false_alarms, rate, confidence)[0]
            name = "chosen" if rate == miss_rate else "other"
            table.append(
                {"gate": name, "miss_rate": rate}
                | sample.measure_ratios(other_gate, findings.types)
            )
    examined_ratios = {row["gate"]: row["examined_share"] for row in table}
    calibration = {
        "miss_rate": miss_rate,
        "confidence": confidence,
        **summary,
        "guarded_types": sorted(findings.types),
        "unlabelled_rows": findings.unlabelled_rows,
        "weighted_sample": findings.is_weighted,
        "reviewed": len(marks),
        "false_alarms": len(false_alarms),
        "at_miss_rates": table,
        "verdict": build_examined_verdict(
            examined_ratios["chosen"], _build_advice(review, marks), examined_ratios.get("present")
        ),
    }
    return replace(calibrated_gate, scorer=gate.scorer, calibration=calibration)


def _calibrate_at_rate(
    findings: FindingScores, false_alarms: Collection[str], miss_rate: float, confidence: float
) -> tuple[Gate, dict[str, Any]]:
    """Return the calibrated gate and its summary.

    The odds of the per-type thresholds are scaled by one factor. The P(PII) threshold is set
    separately for a head, or if most findings have no span.
    """
    gate, min_positives = findings.resolver.gate, compute_min_positives(miss_rate, confidence)
    typed = [finding for finding in findings.scored if not finding.uses_policy]
    untyped = [finding for finding in findings.scored if finding.uses_policy]
    uses_policy = not gate.scorer.is_token_level or len(untyped) > len(typed)
    guaranteed_types: set[str] = set()

    def compute_threshold(subset: list[ScoredFinding]) -> float:
        by_type = defaultdict(list)
        for finding in subset:
            by_type[finding.entity].append(finding)
        candidates = [
            compute_guaranteed_threshold(
                findings.compute_record_scores(subset, false_alarms), miss_rate, confidence
            )
        ]
        for entity, type_findings in by_type.items():
            if (
                len(scores := findings.compute_record_scores(type_findings, false_alarms))
                >= min_positives
            ):
                candidates.append(compute_guaranteed_threshold(scores, miss_rate, confidence))
                guaranteed_types.add(entity)
        return subtract_noise_margin(min(candidates))

    thresholds = dict(gate.thresholds)
    if not uses_policy or len(findings.compute_record_scores(typed)) >= min_positives:
        pivot = compute_threshold(typed)
        for name, threshold in findings.thresholds.items():
            # Never raise the threshold of a type that has no guarantee.
            may_increase = name in guaranteed_types or name == PII
            thresholds[name] = scale_odds(
                threshold, 0.5, pivot if may_increase else min(pivot, 0.5)
            )
    if uses_policy:
        thresholds[PII] = compute_threshold(untyped)
        if gate.scorer.is_token_level:
            # Without offsets or types, P(PII) must decide for whole texts.
            thresholds = {
                t: threshold for t, threshold in thresholds.items() if t not in POLICY_TYPES
            }
            gate = replace(gate, unit="document", rules_out=POLICY_TYPES)
    positives = len(findings.compute_record_scores(untyped if uses_policy else typed))
    summary = {"positives": positives, "guaranteed_types": sorted(guaranteed_types - {PII})}
    return replace(gate, thresholds=thresholds), summary


def _build_advice(review: Path | None, marks: Mapping[str, bool]) -> str:
    if marks:
        return "Mark the rest, raise --review-size or --miss-rate, or keep the present gate."
    review_advice = (
        f"Mark them in {review} and run this again" if review else "Add --review review.csv"
    )
    return (
        "A few low-scoring findings set the thresholds, and those are often the NER's false "
        f"alarms. {review_advice}, or let a stronger NER mark them with --reviewer."
    )
