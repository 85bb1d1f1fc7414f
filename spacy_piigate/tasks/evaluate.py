"""Measures a gate's skip and miss rates on labelled rows, and the quality of its P(PII)."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from ..data.labelled import Labelled
from ..errors import GateError
from ..gate.guarantee import MISS_RATES, compute_upper_bound
from ..gate.rule import Gate
from ..gate.type_resolver import TypeResolver
from ..ranges import overlaps_any
from .findings import FindingScores, iter_row_batches
from .scores import PolicyScores, PositiveScores, add_head_cache

_LENGTH_EDGES = (0, 50, 200, 1000, 5000)
_BIN_COUNT = 10
_MAX_GROUPS = 50

Report = dict[str, Any]


def evaluate(
    gate: Gate,
    rows: Iterable[Labelled],
    by: str | None = None,
    plot: Path | None = None,
    *,
    entities: Collection[str] | None = None,
    may_miss: Collection[str] = (),
    types: Mapping[str, str] | None = None,
) -> Report:
    """Return a report on how `gate` performs on `rows`.

    `at_threshold` and the breakdowns use the deployed rule. The other fields describe P(PII).
    """
    gate, scores, current_threshold = add_head_cache(gate), PolicyScores(), gate.threshold
    if current_threshold is None:
        # A head without a threshold is evaluated at a 0.5% miss rate, which needs an extra pass.
        rows = list(rows)
        gate = gate.with_threshold(
            _build_policy_report(gate, rows, scores)["at_miss_rates"][1]["threshold"]
        )
        scores = PolicyScores()
    metrics = _DeploymentMetrics(
        FindingScores(TypeResolver(gate, may_miss, types or {}), entities), by
    )
    report = _build_policy_report(gate, metrics.observe_rows(rows), scores)
    report |= metrics.build_report()
    if plot:
        from .plot import plot_evaluation

        probs, labels = np.array(scores.probs), np.array(scores.labels, bool)
        positives = np.sort(scores.positives.compute_record_scores())
        plot_evaluation(
            probs[~labels], positives, compute_reliability(probs, labels), current_threshold, plot
        )
    return report


def _build_policy_report(gate: Gate, rows: Iterable[Labelled], scores: PolicyScores) -> Report:
    """Report on P(PII). Miss rates count records, and skip ratios count texts or passages."""
    unlabelled_count = 0
    for batch in iter_row_batches(rows):
        scores.add(gate, batch)
        unlabelled_count += sum(row.pii is None for row in batch)
    probs, labels = np.array(scores.probs), np.array(scores.labels, bool)
    if labels.all() or not labels.any():
        raise GateError(
            f"Evaluation needs texts with and without PII, and there are {labels.sum()} and "
            f"{(~labels).sum()}. Add texts of the missing class."
        )
    positives = np.sort(scores.positives.compute_record_scores())
    thresholds = [math.nextafter(positives[int(rate * len(positives))], 0) for rate in MISS_RATES]
    return {
        "unit": gate.unit,
        "texts": len(probs),
        "with_pii": int(labels.sum()),
        "records_with_pii": len(positives),
        "unlabelled_rows": unlabelled_count,
        "accuracy": float(((probs > 0.5) == labels).mean()),
        "auc": _compute_auc(probs[labels], probs[~labels]),
        "ece": compute_calibration_error(probs, labels),
        "at_miss_rates": [
            {"miss_rate": rate, "threshold": threshold}
            | {
                "skipped": _compute_ratio(probs <= threshold),
                "clean_skipped": _compute_ratio(probs[~labels] <= threshold),
            }
            for rate, threshold in zip(MISS_RATES, thresholds, strict=True)
        ],
    }


class _DeploymentMetrics:
    """Accumulates what the analyzer would skip and lose for each row."""

    def __init__(self, findings: FindingScores, by: str | None) -> None:
        self._findings, self._by = findings, by
        self._table, self._record_outcomes = array("q"), PositiveScores()
        self._group_ids: dict[str, int] = {}
        self._lost_counts: Counter[str] = Counter()

    def observe_rows(self, rows: Iterable[Labelled]) -> Iterable[Labelled]:
        resolver = self._findings.resolver
        for batch in iter_row_batches(rows):
            texts = [row.record.text for row in batch]
            decisions = resolver.gate.decide_types(texts, self._findings.types)
            for row, text, decision in zip(batch, texts, decisions, strict=True):
                ranges = resolver.gate.add_ner_context(text, decision).ranges
                required_spans = self._findings.get_required_spans(row)
                lost_spans = [
                    span
                    for span in required_spans
                    if not overlaps_any(ranges, span.start, span.end)
                ]
                self._lost_counts.update(resolver.resolve_type(span.label) for span in lost_spans)
                if required_spans:
                    self._record_outcomes.add(not lost_spans, row)
                value = str(row.record.get(self._by)) if self._by else ""
                self._table.extend(
                    (
                        self._group_ids.setdefault(value, len(self._group_ids)),
                        len(text),
                        sum(end - start for start, end in ranges),
                        decision.skip,
                        row.pii is False and not required_spans,
                        bool(required_spans),
                        bool(lost_spans),
                    )
                )
            yield from batch

    def build_report(self) -> Report:
        table = np.array(self._table).reshape(-1, 7)
        outcomes = self._record_outcomes.compute_record_scores()
        miss_count = int((outcomes == 0).sum())
        length_bins = np.digitize(table[:, 1], _LENGTH_EDGES[1:])
        report = {
            "at_threshold": {
                "threshold": self._findings.resolver.gate.threshold,
                "guarded_types": sorted(self._findings.types),
                **_compute_metrics(table),
                "missed": miss_count,
                "miss_rate": miss_count / max(len(outcomes), 1),
                "miss_rate_upper": compute_upper_bound(miss_count, len(outcomes)),
                "findings_lost": dict(self._lost_counts.most_common()),
            },
            "by_length": _build_breakdown(
                table, "characters", length_bins, [f"{n}+" for n in _LENGTH_EDGES]
            ),
        }
        if self._by:
            report["by_column"] = _build_breakdown(
                table, self._by, table[:, 0], list(self._group_ids)
            )
        return report


def _compute_ratio(flags: NDArray[Any]) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _compute_metrics(table: NDArray[np.int64]) -> Report:
    _, length, examined, skipped, clean, positive, lost = table.T
    return {
        "texts": len(table),
        "with_pii": int(positive.sum()),
        "miss_rate": _compute_ratio(lost[positive > 0]),
        "skipped": _compute_ratio(skipped),
        "clean_skipped": _compute_ratio(skipped[clean > 0]),
        "examined_share": float(examined.sum() / max(length.sum(), 1)),
    }


def _build_breakdown(
    table: NDArray[np.int64], column: str, ids: NDArray[Any], names: list[str]
) -> list[Report]:
    """Return a row for each of the `_MAX_GROUPS` most frequent `ids`, and one for the rest."""
    frequent_ids = np.sort(np.argsort(-np.bincount(ids), kind="stable")[:_MAX_GROUPS])
    groups = [(names[value], ids == value) for value in frequent_ids]
    groups.append(("(others)", ~np.isin(ids, frequent_ids)))
    return [{column: name} | _compute_metrics(table[mask]) for name, mask in groups if mask.any()]


def compute_reliability(
    probs: NDArray[np.float64], labels: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return each non-empty bin's weight, mean P(PII) and PII ratio, with balanced classes."""
    weights = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    bins = np.minimum((probs * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    mass, predicted, observed = (
        np.bincount(bins, weights * value, _BIN_COUNT) for value in (1, probs, labels)
    )
    is_nonempty = mass > 0
    return np.array(
        [
            mass[is_nonempty],
            predicted[is_nonempty] / mass[is_nonempty],
            observed[is_nonempty] / mass[is_nonempty],
        ]
    )


def compute_calibration_error(probs: NDArray[np.float64], labels: NDArray[np.bool_]) -> float:
    mass, predicted, observed = compute_reliability(probs, labels)
    return float(mass @ np.abs(predicted - observed))


def _compute_auc(positives: NDArray[Any], negatives: NDArray[Any]) -> float:
    u_statistic = mannwhitneyu(positives, negatives, method="asymptotic").statistic
    return float(u_statistic) / (len(positives) * len(negatives))
